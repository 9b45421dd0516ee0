"""A request's audio as a result carries it, so that a saved result still draws and plays."""

from sayso.audio import Clip
from sayso.players import decode_media
from sayso.schema import Request, TextPart
from sayso.schema.result import Recording

#: Enough for listening to speech.
PLAYBACK_RATE = 16_000


def build_recordings(request: Request) -> list[Recording]:
    recordings = []
    for (message, part), clip in decode_media(request).items():
        if not isinstance(clip, Clip):
            continue
        before = request.messages[message].content[:part]
        offset = sum(len(each.text) for each in before if isinstance(each, TextPart))
        wav = clip.downsample(PLAYBACK_RATE).encode_base64_wav()
        recordings.append(Recording(message=message, part=part, offset=offset, seconds=clip.seconds, wav=wav))
    return recordings
