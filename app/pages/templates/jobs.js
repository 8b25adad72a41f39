// The page follows the jobs by fetching itself: a stream for each job would use up the browser's connections.
const BUSY_MILLISECONDS = 700;
const IDLE_MILLISECONDS = 4000;
const REACTION_MILLISECONDS = 500;
const UNREACHABLE = "The service does not answer.";
const REFUSED = "The service refused your key. Reload the page to sign in again.";
const notice = document.getElementById("notice");
const list = document.getElementById("jobs");
const rows = list.querySelector("tbody");
let timer;
let latest = 0;
let isPointedAt = false;
let movedAt = -Infinity;
let isNoticeStale = false; // It speaks of the list, and so goes once that is fetched again.

function notify(text, { link, isFault = true, isOfList = false } = {}) {
  notice.replaceChildren(text);
  if (link) notice.append(" ", Object.assign(document.createElement("a"), { href: link, textContent: "Open it" }));
  notice.className = isFault ? "warning" : "certificate";
  notice.hidden = !text;
  isNoticeStale = isOfList;
}

async function call(path, options) {
  // An absolute address, since `fetch` refuses one that inherits a password from the page's own.
  const response = await fetch(new URL(path, location.origin + location.pathname), options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error(REFUSED);
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The answer had status ${response.status}.`);
}

function update(shown, fresh) {
  if (!shown.isEqualNode(fresh)) shown.replaceWith(fresh);
}

// Rows and cells that are as they were stay in place, so that no click, selection or focus is lost.
function show(fresh, keepsOrder) {
  const focused = document.activeElement;
  const focusedRow = focused.closest("tr");
  const before = [...rows.children];
  const wanted = [...fresh.querySelectorAll("tbody tr")].map((row) => {
    const shown = document.getElementById(row.id);
    if (shown) [...row.cells].forEach((cell, index) => update(shown.cells[index], cell));
    return shown ?? row;
  });
  if (!keepsOrder) {
    update(list.querySelector("footer"), fresh.querySelector("footer"));
    if (wanted.length !== before.length || wanted.some((row, index) => row !== before[index])) {
      rows.replaceChildren(...wanted);
      movedAt = performance.now();
    }
  }
  if (document.activeElement !== focused) {
    (focused.isConnected ? focused : focusedRow?.querySelector("a"))?.focus({ preventScroll: true });
  }
}

async function refresh() {
  const turn = ++latest;
  try {
    if (!document.hidden) {
      // Under the pointer, the same jobs stay in the same order.
      const isHeld = isPointedAt && rows.children.length > 0;
      const held = [...rows.children].map((row) => `id=${row.id.slice("job-".length)}`).join("&");
      const page = await (await call(isHeld ? `./?${held}` : `./${location.search}`)).text();
      if (turn !== latest) return;
      const fresh = new DOMParser().parseFromString(page, "text/html").getElementById("jobs");
      show(fresh, isHeld || (isPointedAt && rows.children.length > 0));
      if (isNoticeStale) notify("");
    }
  } catch (error) {
    if (notice.hidden || isNoticeStale || notice.className !== "warning") {
      notify(`${error.message} The list may be out of date.`, { isOfList: true });
    }
    if (error.message === REFUSED) return; // Asking again would prompt for the key again and again.
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, rows.querySelector("button") ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
}

document.addEventListener("click", async ({ target, detail, pointerType }) => {
  const { post, body } = target.dataset;
  if (!post) return notice.contains(target) && !target.href && notify("");
  if (detail > 1) return; // The second of a double click.
  // A finger gives no warning of its coming, so the rows may have moved while it was on its way.
  if (!body && pointerType === "touch" && performance.now() - movedAt < REACTION_MILLISECONDS) {
    return notify("The list had just moved, so nothing was canceled. Check the row, and press again.");
  }
  try {
    const headers = { "Content-Type": "application/json" };
    const job = await (await call(post, { method: "POST", body, headers })).json();
    notify(body ? `Started ${job.name}.` : "", { link: body && `v1/jobs/${job.id}/report`, isFault: false });
  } catch (error) {
    notify(`The job could not be ${body ? "started" : "canceled"}. ${error.message}`);
  }
  refresh();
});
list.addEventListener("pointerover", ({ pointerType }) => (isPointedAt = pointerType !== "touch"));
list.addEventListener("pointerleave", () => {
  isPointedAt = false;
  refresh();
});
document.addEventListener("visibilitychange", refresh);
timer = setTimeout(refresh, BUSY_MILLISECONDS);
