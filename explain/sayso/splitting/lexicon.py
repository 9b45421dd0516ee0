"""Word lists for sentence boundary detection, in lower case and without a final full stop."""


def _create_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


#: Abbreviations that never end a sentence.
CONNECTIVES = _create_set(
    """vs cf e.g i.e viz approx ca incl excl esp resp z.b bzw d.h vgl ggf evtl inkl zzgl sog bspw u.a p.ej
    p.ex т.е напр"""
)
#: Abbreviations that precede a name.
TITLES = _create_set(
    """mr mrs ms mx messrs dr drs prof st mt ft rev gen sen rep gov pres hon capt lt sgt col maj cpl cmdr adm
    supt insp det fr hr mme mlle sra srta dra dott sig ing dipl"""
)
#: Titles that are abbreviations in lower case too. The others are then words or units, as in "40 ms".
CASELESS_TITLES = _create_set("mr mrs ms dr prof st mt capt lt sgt mme")
COMPANY_SUFFIXES = _create_set("inc ltd co corp bros pty plc llc")
#: Abbreviations that end a sentence only before a capital.
TRAILING = COMPANY_SUFFIXES | _create_set(
    """etc jr sr al dept est esq assn univ ave blvd rd ibid ed eds cir ct supp usw mio mrd oz lb lbs sq ft
    tbsp tsp hrs govt misc"""
)
#: Abbreviations that precede a number or a label such as "S2".
NUMBERING = _create_set(
    """no nos nr fig figs eq eqs eqn vol vols pp p ch chap sec secs sect art para paras ref refs tab tbl suppl
    supp app thm cl pt ext tel ver rev op abs abb kap bd s pág núm стр рис jan feb mar apr jun jul aug sep
    sept oct nov dec"""
)
#: Nouns after which a capital letter is a label, and not an initial.
LABEL_NOUNS = _create_set(
    """vitamin hepatitis plan option appendix annex exhibit schedule type grade class group section figure
    table panel part phase model series size block building gate platform terminal zone row column drive point
    variant category tier level room wing team pin port axis lane ward dock unit"""
)
#: Closed-class words. With a capital they begin a sentence, and are no part of a name.
SENTENCE_STARTERS = _create_set(
    """the a an this that these those it its he she we they i you his her our their my your there here then
    but and or so yet however therefore thus also still now if when while where what why how who which because
    although though since after before as in on at for from with without by to of no not nobody none nothing
    neither each every everyone everything all both some someone most many few several such other another any
    one do does did is are was were can could should would please let see use take later today yesterday
    finally instead meanwhile otherwise only even once unless until during despite der die das ein eine er sie
    es wir ich dann danach aber und im dort le la les il elle nous el los las"""
)
#: Words that do not end a clause, so that a line which ends in one was wrapped.
FUNCTION_WORDS = _create_set(
    """a an the of to in at by for from with into onto than and or but nor as that which whose is are was were
    be has have had its their our your my his between because if under upon against during within without via
    per der die das den dem des ein eine einen einer und oder von vom mit für im am zum zur le la les du de et
    une el los las del y que"""
)
#: German articles and contracted prepositions, after which a number with a full stop is an ordinal.
ORDINAL_DETERMINERS = _create_set(
    """am im vom zum zur beim ins der die das dem den des ein eine einem einen einer sein seine seinem seinen
    seiner ihr ihre ihrem ihren ihrer unser unsere unserem jeden jedem jeder jedes"""
)
#: Words that follow an ordinal, in the languages that write it with a full stop.
ORDINAL_NOUNS = _create_set(
    """januar jänner februar märz mai juni juli oktober dezember marts maj mars desember jahrhundert
    jahrhunderts stock etage auflage klasse platz quartal"""
)
#: The names of months that those languages share with English.
SHARED_MONTHS = _create_set("april august september november december")
#: Words that continue a time of day.
TIME_QUALIFIERS = _create_set(
    """monday tuesday wednesday thursday friday saturday sunday utc gmt cet cest bst est edt cst cdt pst pdt
    et pt eastern pacific central"""
)
