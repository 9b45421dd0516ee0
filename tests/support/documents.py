"""Texts with model-labelled sentence players. In each text, ⟦ and ⟧ enclose one expected player."""

import re


def parse_labels(labelled):
    """The text without its brackets, and the expected players."""
    return re.sub("[⟦⟧]", "", labelled), re.findall("⟦(.*?)⟧", labelled, re.DOTALL)


PROSE = {
    "footnotes": "⟦Otters eat urchins.[1][2]⟧ "
    "⟦Kelp then recovers.[a]⟧ ⟦Some doubt it.[note 3]⟧ ⟦Few do.[^7]⟧",
    "superscripts": "⟦The trial ended early.¹²⟧ ⟦Two sites withdrew.³⟧ ⟦No harm was reported.†⟧",
    "detached citations": "⟦Salt raises pressure. [4]⟧ ⟦Exercise lowers it. [5, 6]⟧ ⟦Sleep helps too.⟧",
    "passage labels": "⟦[1] Mars has two moons.⟧ ⟦[2] Venus has none.⟧",
    "page citation": "⟦The mill closed in 1911.[8]:42⟧ ⟦It reopened as a hotel.[who?]⟧ ⟦Rooms are small.⟧",
    "science": "⟦Okoye et al. found E. coli in 3 wells (see Tab. 2 and Suppl. Fig. 4b).⟧ "
    "⟦Eq. 7 fails there.⟧",
    "references": "⟦This follows from Thm. 3.1 in Ref. [12].⟧ ⟦See pp. 14-19 of Vol. II for a proof.⟧",
    "court": "⟦In Moss v. Tate Corp., 512 F.3d 88 (9th Cir. 2008), the court agreed.⟧ ⟦Moss appealed.⟧",
    "statute": "⟦Claims under 42 U.S.C. § 1983 are barred.⟧ ⟦The U.K. Supreme Court differs.⟧",
    "company": "⟦Birchwood Co. Ltd. (the Buyer) pays Lumen Inc. within a week.⟧ ⟦Late fees apply.⟧",
    "company at end": "⟦She joined Norvik Ltd.⟧ ⟦Profits doubled.⟧ ⟦He left for the U.S.⟧ ⟦They never met.⟧",
    "degree": "⟦Ana Ruiz, Ph.D. (Leeds), met Prof. Hale at 9 a.m. Monday.⟧ "
    "⟦They left at 5 p.m.⟧ ⟦Rain fell.⟧",
    "letters": "⟦We chose plan B.⟧ ⟦Costs fell.⟧ ⟦The library is written in C.⟧ ⟦It builds quickly.⟧",
    "letter before a noun": "⟦The signal is routed to pin X.⟧ ⟦Voltage stays low.⟧",
    "initials": "⟦J. R. R. Tolkien wrote to W. H. Auden.⟧ ⟦Mary A. Stone kept the letter.⟧",
    "units": "⟦Latency was 12 ms.⟧ ⟦Throughput rose.⟧ ⟦The wall is 6 ft.⟧ ⟦It took 30 sec.⟧ ⟦Nobody waited.⟧",
    "street": "⟦The shop is on Baker St.⟧ ⟦It faces St. Mary's church.⟧",
    "german": "⟦Am 3. Oktober feiert sie ihren 80. Geburtstag.⟧ "
    "⟦Es gibt z. B. Kuchen, Tee usw.⟧ ⟦Alle kommen.⟧",
    "german range": "⟦Die Messe läuft vom 5. bis 9. Mai.⟧ ⟦Sie kostet 12.⟧ ⟦Kinder zahlen nichts.⟧",
    "danish": "⟦Butikken åbner den 2. juni igen.⟧ ⟦Alle er velkomne.⟧",
    "french": "⟦M. Durand arrive demain.⟧ ⟦Mme. Petit dit : « Je pars. »⟧ ⟦Il reste seul.⟧",
    "spanish": "⟦El Sr. Gómez llegó tarde.⟧ ⟦¿Por qué?⟧ ⟦La Dra. Vidal no lo sabe.⟧",
    "numbers at end": "⟦The score was 3.⟧ ⟦Fans left in 2019.⟧ ⟦Version 2.4.1 is out.⟧ ⟦Visit example.org.⟧",
    "unlisted abbreviation": "⟦Он родился в 1950 г. в Туле.⟧ ⟦Prices rose 4 pct. last year.⟧ ⟦Few paid.⟧",
    "finnish": "⟦Hän syntyi 5. toukokuuta.⟧ ⟦Se oli tiistai.⟧",
    "lower-case chat": "⟦I paid 40.⟧ ⟦can i get it back?⟧ ⟦thx.⟧ ⟦bye⟧",
    "inline list": "⟦Do this: 1. Open the lid.⟧ ⟦2. Add water.⟧ ⟦3. Press start.⟧",
    "chinese": "⟦图书馆九点开门。[1]⟧⟦他说：“周一休息。”⟧⟦可以借书吗？⟧",
    "japanese": "⟦駅は北にあります。⟧⟦「切符は要りません。」⟧⟦バスも便利です！⟧",
    "quotes": "⟦“Leave it.”⟧ ⟦She did (for once).⟧ ⟦Wait... what happened?⟧ ⟦(Nothing did.)⟧",
}
LINES = {
    "bullets": "⟦Pack these:⟧\n⟦- a torch⟧\n⟦- two maps.⟧ ⟦Both are old.⟧\n  ⟦* spare socks⟧\n⟦+ tea⟧",
    "clauses": "⟦4.2.1. Rent is due monthly.⟧\n"
    "⟦(a) by transfer; or⟧\n⟦(b) in cash.⟧\n⟦IV. Notices⟧\n⟦100. End.⟧",
    "headings": "⟦# 1. Scope⟧\n⟦this covers loans.⟧\n\n⟦Fees\n----⟧\n⟦**3. Limits**⟧\n⟦None apply.⟧",
    "title line": "⟦Returns and exchanges for online orders⟧\n⟦Parcels must be sent back unopened.⟧",
    "plain items": "⟦apples⟧\n⟦brown rice⟧\n⟦olive oil⟧",
    "release notes": "⟦Fixed a crash when opening large files⟧\n⟦Added dark mode to the settings page⟧\n"
    "⟦Improved the start-up time.⟧",
    "csv": '⟦sku,label,cost⟧\n⟦a1,Bolt. Zinc plated.,0.20⟧\n⟦b2,"Nut, brass",0.10⟧',
    "csv with a quoted break": '⟦id;remark⟧\r\n⟦1;"Late. Called twice.\r\nNo reply."⟧\r\n⟦2;fine⟧',
    "csv in prose": "⟦Here are the sales.⟧\n⟦city,units⟧\n⟦oslo,14⟧\n⟦bergen,9⟧\n⟦Which sold more?⟧",
    "tsv": "⟦name\tnote⟧\n⟦ida\tOn leave. Back in May.⟧\n⟦bo\tremote⟧",
    "log": "⟦2031-02-03 10:00:01 WARN Disk low. Retrying.⟧\n⟦2031-02-03 10:00:09 INFO done⟧",
    "syslog": "⟦mar 3 sshd[91]: accepted key for root⟧\n"
    "⟦mar 3 cron[12]: job started⟧\n⟦mar 4 kernel: eth0 up⟧",
    "yaml": "⟦server:⟧\n  ⟦name: edge⟧\n  ⟦motd: Hello. Be kind.⟧\n  ⟦ports:⟧\n    ⟦- 80⟧\n    ⟦- 443⟧",
    "ini": "⟦[cache]⟧\n⟦size = 64⟧\n⟦path=/var/tmp⟧",
    "dialogue": "⟦Ana: Hello.⟧ ⟦Is it ready?⟧\n⟦Ben: Not yet.⟧",
    "columns": "⟦NAME    READY   STATUS⟧\n⟦web-1   1/1     Running⟧\n⟦db-0    0/1     Error. Retrying⟧",
    "rows without a header": "⟦| Oak. Dry. | 3 |⟧\n⟦| Ash | 4 | x |⟧",
    "prose with commas": "⟦今天下雨,我们走了。⟧⟦明天晴。⟧\n⟦他来了,我们很高兴。⟧⟦好的。⟧",
    "wrapped clause": "⟦(a) The hirer returns each tool in the same condition\n    as it was lent; and⟧\n"
    "⟦(b) pays.⟧",
    "commands": "⟦git fetch origin⟧\n⟦git rebase origin/main⟧\n⟦make test⟧",
    "wrapped": "⟦The committee met on the first cold morning of\nNovember and heard evidence from Inspector\n"
    "Harlow (retired) about the missing ledgers.⟧ ⟦It sat\n12 more times before it reported.⟧",
    "wrapped crlf": "⟦Tenants must return every key to the agent named in\r\nSchedule 2 before noon.⟧ "
    "⟦Deposits are repaid by Dr.\r\nOkafor within thirty days of the final inspection\r\n(see below).⟧",
    "wrapped at 72": "⟦Engineers replaced the bearings of the old swing bridge during late\n"
    "August, which closed the road for nine days.⟧\n⟦Traffic went round by the coast.⟧",
    "wrapped bullet": "⟦- Members may borrow up to twelve books from any\n  Northshire branch at one time.⟧\n"
    "⟦- Fines are waived.⟧",
    "wrapped quote": "⟦> We will ship the replacement part from our depot in\n> Leipzig on Tuesday.⟧ "
    "⟦Sorry for the long delay.⟧",
    "wrapped chinese": "⟦这座桥建于一九三二年，是当地最早的钢结构\n桥梁之一。⟧"
    "⟦它每年都会重新刷上绿色的油漆\n以防生锈。⟧",
    "wrapped amounts": "⟦The first survey counted about 12,400 birds on the\nmarsh and "
    "the second found 15,900 of them.⟧",
    "sentence on each line": "⟦The kiln is lit at dawn and burns all day long.⟧\n⟦Glaze is mixed by hand.⟧",
}
MARKDOWN = {
    "emphasis": "⟦**Do not unplug it.**⟧ ⟦Data may be lost.⟧ ⟦~~Call us.~~⟧ ⟦__Write instead.__⟧ ⟦*Thanks!*⟧",
    "code span": "⟦Run `echo Done. Bye` first.⟧ ⟦Then read [Part 1. Basics](https://example.org/a_(b)).⟧",
    "tilde fence": "⟦Try:⟧\n⟦~~~~\nOne. Two.\n\n~~~\n~~~~⟧\n⟦It prints twice.⟧",
    "fence in a list": "⟦1. Build it.⟧\n   ⟦```sh\n   make\n\n   make check\n   ```⟧\n⟦2. Ship it.⟧",
    "unclosed fence": "⟦It was cut.⟧\n\n⟦```js\nlet a = 1. // One.\n\nlet b⟧",
    "fence after a colon": "⟦Fix this:⟧ ⟦```python\nx = 1\n\ny = 2\n```⟧\n⟦What is wrong?⟧",
    "table in prose": "⟦Fares follow.⟧\r\n\r\nZone | Fare\r\n:-- | --:\r\n⟦Inner. Peak. | 3⟧\r\n⟦a \\| b | 5⟧"
    "\r\n\r\n⟦Which is less?⟧",
    "table in tags": "<doc>\n| 名前 | 値段 |\n|---|---|\n⟦| 茶。熱い。 | 3 |⟧\n⟦| 水 | 1 |⟧\n</doc>\n⟦Why?⟧",
    "table between tags": "<doc>| a | b |\n|---|---|\n⟦| Up. Down. | 1 |⟧\n⟦| x | 2 |⟧</doc>",
    "table after a label": "⟦Context:⟧ | a | b |\n|---|---|\n⟦| Up. Down. | 1 |⟧\n⟦| x | 2 |⟧",
    "fence between tags": "<file>⟦```sh\nls\n\npwd\n```⟧</file>\n⟦Why?⟧",
    "indented table": "⟦Use this.⟧\n\n    | a | b |\n    |---|---|\n    ⟦| One. Two. | 2 |⟧\n    ⟦| x | 3 |⟧",
    "quoted table": "> | k | v |\n> |-|-|\n⟦> | Up. Down. | 1 |⟧\n⟦> | Left | 2 |⟧",
}
HTML = {
    "paragraphs": '<div class="a.b"><p>⟦Gates shut at six.⟧ '
    "⟦Dogs are <b>not</b> allowed.⟧</p>⟦<p>Bring cash.</p>⟧"
    "</div>",
    "list": "⟦<h2>3. Rules</h2>⟧\n<ul>\n  ⟦<li>no glass</li>⟧\n  ⟦<li>no fires</li>⟧\n</ul>",
    "omitted end tags": "<ul><li>⟦One bag.⟧<li>⟦Two coats.⟧</ul><p>⟦Go now.⟧<br>⟦Hurry.⟧",
    "table": "<table><tr><th>Size</th><th>Cost</th></tr>⟦<tr><td>Small. Thin.</td><td>2</td></tr>⟧"
    "⟦<tr><td>Large</td><td>4</td></tr>⟧</table>",
    "inline": '<p>⟦<em>Mind the gap.</em>⟧ ⟦Ask <a href="x" title="Hi. There">staff</a>.<sup>[2]</sup>⟧ '
    "⟦They help.⟧</p>",
    "script": '⟦<script>if (a<b) { x = "</p>. Go" }</script>⟧⟦<!-- Old. Unused. -->⟧⟦<pre>A.\n\nB.</pre>⟧',
    "wrapped": "<p>\n  ⟦Tickets are sold by\n  Harbour Tours.⟧\n  ⟦Boats leave hourly.⟧\n</p>",
    "prompt tags": '<documents>\n<document id="1">\n⟦Tin melts early.⟧ '
    "⟦Iron does not.⟧\n</document>\n</documents>",
    "asterisks": "<main>⟦<p>*Terms apply.</p>⟧</main>⟦<p>Two for one*</p>⟧",
    "no markup": "⟦If x<y then stop.⟧ ⟦Use List<String> or the <div> tag.⟧ ⟦Here y>z holds.⟧",
}
JSON = {
    "passages": '[{⟦"id": 7⟧, "body": "'
    '⟦Ice floats.⟧ ⟦Lead sinks.⟧"}, {⟦"id": 8⟧, "body": "⟦Cork floats too.⟧"}]',
    "escapes": r'{"a": "⟦He said \"Go.\"⟧\r\n⟦Caf\u00e9 \ud83d\ude00 shut.⟧\n\n⟦See C:\\new.⟧"}',
    "scalars": '{\n  ⟦"temp": 21.5⟧,\n  "wind": {⟦"dir": "N"⟧, ⟦"gusts": [3, 4]⟧},\n  ⟦"alert": null⟧\n}',
    "records": '{"plans": [⟦{"name": "Solo", "cost": 4}⟧, ⟦{"name": "Duo", "cost": 7}⟧]}',
    "lines": '⟦{"q": "Open? Yes.", "n": 1}⟧\r\n⟦{"q": "Shut. Sorry.", "n": 2}⟧\r\n',
    "in prose": '⟦The tool replied:⟧\n{"hits": ["⟦Bees dance.⟧ ⟦Wasps do not.⟧"]}\n⟦Summarise it.⟧',
    "in a sentence": '⟦It sent {"msg": "Done. Bye."} and quit.⟧ ⟦Why?⟧',
    "table in a string": r'{"page": "⟦Rates rose.⟧\n\n| y | r |\n|-|-|\n⟦| Now. Up. | 5 |⟧\n⟦| Then | 2 |⟧"}',
    "chinese": '{"结果": ["⟦今天下雨。⟧⟦明天晴。⟧"]}',
    "root string": r'"⟦It is late.⟧\n⟦Go home.⟧"',
    "in tags": '<result>{"text": "⟦It is late.⟧ ⟦Go home.⟧"}</result>',
}
KINDS = {"prose": PROSE, "lines": LINES, "markdown": MARKDOWN, "html": HTML, "json": JSON}
CASES = {
    f"{kind}: {name}": parse_labels(labelled)
    for kind, texts in KINDS.items()
    for name, labelled in texts.items()
}
