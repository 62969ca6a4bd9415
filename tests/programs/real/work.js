// SPDX-License-Identifier: GPL-2.0
// node work.js ROUNDS
'use strict';

function tree(depth) {
  return { name: `node${depth}`, children: Array.from({ length: depth }, () => tree(depth - 1)) };
}

function workRound() {
  const text = JSON.stringify(tree(6));
  const names = text.match(/node\d/g).sort((a, b) => a.length - b.length || (a < b ? -1 : 1));
  return names.length + JSON.parse(text).children.length;
}

let total = 0;
for (let round = 0; round < Number(process.argv[2]); round++) {
  total += workRound();
}
console.log(total);
