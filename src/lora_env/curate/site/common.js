"use strict";
// What the other scripts share. page.py joins them into one. Text from the matrix is never set as HTML.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const NAMES = {
  "linux-x86_64": "Linux", "linux-aarch64": "Linux on ARM", "windows-x86_64": "Windows",
  "macos-arm64": "macOS", "macos-x86_64": "macOS on Intel",
  cuda: "CUDA", rocm: "ROCm", zluda: "ZLUDA", xpu: "XPU", mps: "MPS", cpu: "CPU",
  nvidia: "NVIDIA", amd: "AMD", intel: "Intel", apple: "Apple", "": "Other",
};
const LEVELS = Object.keys(data.evidence);
const named = (id) => NAMES[id] ?? id;

/** The visitor's choices, under the keys of the page's address. */
let state;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const button = (children, onclick) => Object.assign(element("button", { type: "button" }, ...children), { onclick });
const level = (name) => element("span", { class: `level ${name}` }, name);
