// A recording as a waveform that wraps like a line of text, with a button for each spoken word.

import { createElement, createSvgElement } from "./dom.js";

const PIXELS_PER_SECOND = 180;
const PIXELS_PER_BAR = 3;
const MAX_SEGMENT_PIXELS = 600;
const WAV_HEADER_BYTES = 44;

/** Plays one stretch of sound at a time. */
export class AudioPlayer {
  async play(sound, start, end, cues) {
    this.stop();
    const playing = (this.playing = { cues, timers: [] });
    this.context ??= new AudioContext();
    const buffer = await (sound.decoded ??= this.context.decodeAudioData(sound.bytes.buffer.slice(0)));
    if (this.playing !== playing) return;
    playing.source = new AudioBufferSourceNode(this.context, { buffer });
    playing.source.connect(this.context.destination);
    playing.source.onended = () => this.playing === playing && this.stop();
    playing.source.start(0, start, end - start);
    const at = (seconds, action) => playing.timers.push(setTimeout(action, 1000 * (seconds - start)));
    for (const cue of cues) {
      at(cue.start, () => cue.node.classList.add("playing"));
      at(cue.end, () => cue.node.classList.remove("playing"));
    }
  }

  stop() {
    this.playing?.source?.stop();
    this.playing?.timers.forEach(clearTimeout);
    this.playing?.cues.forEach((cue) => cue.node.classList.remove("playing"));
    this.playing = null;
  }

  close() {
    this.stop();
    this.context?.close();
  }
}

export function renderRecording(clip, words, result, registerMark, audioPlayer) {
  const sound = clip.wav ? decodeSound(clip) : null;
  const pieces = [];
  const cues = [];
  let at = 0;
  const pauseUntil = (end) => {
    if ((end - at) * PIXELS_PER_SECOND >= PIXELS_PER_BAR)
      pieces.push(createElement("span.pause", {}, renderWaveform(sound, at, end)));
  };
  for (const { start, end, index } of words) {
    pauseUntil(start);
    const label = createElement(
      "span.spoken",
      { dir: "auto" },
      result.players[index].text.replace(/^\[(.+) s\]$/, "$1"),
    );
    const node = registerMark(
      createElement("button.word", { type: "button" }, renderWaveform(sound, start, end), label),
      index,
    );
    const cue = { node, start, end };
    if (sound) node.addEventListener("click", () => audioPlayer.play(sound, start, end, [cue]));
    pieces.push(node);
    cues.push(cue);
    at = end;
  }
  pauseUntil(clip.seconds);
  if (!sound) return createElement("div.recording.silent", { dir: "ltr" }, createElement("div.track", {}, pieces));

  const play = createElement("button.play", { type: "button", "aria-label": "Play or stop the recording" });
  const all = [{ node: play, start: 0, end: clip.seconds }, ...cues];
  play.addEventListener("click", () => {
    if (audioPlayer.playing?.cues === all) audioPlayer.stop();
    else audioPlayer.play(sound, 0, clip.seconds, all);
  });
  const controls = createElement("div.controls", {}, play, `${clip.seconds.toFixed(1)} s`);
  return createElement("div.recording", { dir: "ltr" }, controls, createElement("div.track", {}, pieces));
}

function decodeSound(clip) {
  const binary = atob(clip.wav);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const samples = new Int16Array(bytes.buffer, WAV_HEADER_BYTES);
  return { bytes, samples, rate: samples.length / clip.seconds, peak: findPeak(samples) || 1 };
}

function findPeak(samples) {
  let peak = 0;
  for (let i = 0; i < samples.length; i++) peak = Math.max(peak, Math.abs(samples[i]));
  return peak;
}

function renderWaveform(sound, start, end) {
  const bars = Math.max(
    1,
    Math.round(Math.min(MAX_SEGMENT_PIXELS, (end - start) * PIXELS_PER_SECOND) / PIXELS_PER_BAR),
  );
  const sample = (bar) => Math.round((start + ((end - start) * bar) / bars) * sound.rate);
  let path = "";
  for (let bar = 0; bar < bars; bar++) {
    const size = sound ? findPeak(sound.samples.subarray(sample(bar), sample(bar + 1))) / sound.peak : 0;
    const height = Math.max(1, 44 * size);
    path += `M${bar + 0.5} ${(24 - height / 2).toFixed(1)}v${height.toFixed(1)}`;
  }
  const box = { viewBox: `0 0 ${bars} 48`, width: bars * PIXELS_PER_BAR, height: 48, preserveAspectRatio: "none" };
  return createSvgElement("svg.wave", { ...box, "aria-hidden": "true" }, createSvgElement("path", { d: path }));
}
