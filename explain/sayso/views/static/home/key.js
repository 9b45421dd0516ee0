// The API key. It stays with the tab, unless its holder asks to have it remembered.

import { setChildren } from "../view/dom.js";

const NAME = "sayso-key";
const form = document.getElementById("key-form");
const forget = document.getElementById("forget-key");
let asking = null;

export const getApiKey = () => sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME);

export function askForKey() {
  return (asking ??= new Promise((resolve) => {
    setChildren(document.getElementById("key-error"), getApiKey() && "The service does not know this key.");
    storeKey(null);
    form.hidden = false;
    form.elements.key.focus();
    form.onsubmit = (event) => {
      event.preventDefault();
      storeKey(form.elements.key.value.trim(), form.elements.remember.checked);
      form.elements.key.value = "";
      form.hidden = true;
      asking = null;
      resolve();
    };
  }));
}

function storeKey(key, remember) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(NAME);
  if (key) (remember ? localStorage : sessionStorage).setItem(NAME, key);
  forget.hidden = !key;
}

forget.hidden = !getApiKey();
forget.addEventListener("click", () => {
  storeKey(null);
  sessionStorage.clear();
  location.assign("/");
});
