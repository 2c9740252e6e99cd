// Gradio shows a clip in a gallery as a still. Play each one that is in view, round and round.
const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) isIntersecting ? target.play().catch(() => {}) : target.pause();
});
new MutationObserver(() => {
  for (const clip of document.querySelectorAll(".labelled video:not([autoplay])")) {
    Object.assign(clip, { muted: true, loop: true, autoplay: true });
    watcher.observe(clip);
  }
}).observe(document.documentElement, { childList: true, subtree: true });
