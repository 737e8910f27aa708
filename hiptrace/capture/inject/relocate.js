// Makes the code that runs at the start of a hooked function's original. Frida runs this inside hiptrace's own helper,
// on copies of the functions' first bytes.

const JUMP_BYTES = 5, FUNCTION_ALIGNMENT = 16, MAX_INSTRUCTION_BYTES = 15, SCRATCH_BYTES = 256;

// Returns where the copy begins, and where its last whole instruction may.
function copyOf(buffer) {
  const copy = Memory.alloc(buffer.byteLength + MAX_INSTRUCTION_BYTES);
  copy.writeByteArray(buffer);
  return [copy, copy.add(buffer.byteLength - MAX_INSTRUCTION_BYTES)];
}

function* instructions(start, end) {
  for (let address = start; address.compare(end) < 0;) {
    const instruction = Instruction.parse(address);
    yield instruction;
    address = instruction.next;
  }
}

// Decoding is slow, and is needed only if some byte could be the distance, of one byte or four, back into the patch.
function mayJumpIntoStart(bytes) {
  return bytes.some((byte, offset) => {
    const distance = byte - 256;
    return offset + 4 + distance > 0 && offset + 1 + distance < JUMP_BYTES;
  });
}

// A small function can begin with a loop, which would jump into the middle of the patch.
function loopsIntoStart(start, end) {
  for (const { mnemonic, opStr } of instructions(start, end)) {
    const isJump = mnemonic.startsWith('j'), isDirect = opStr.startsWith('0x');
    if (isJump && isDirect && ptr(opStr).sub(start).sub(1).compare(ptr(JUMP_BYTES - 1)) < 0) return true;
    if (mnemonic === 'ret' || mnemonic === 'jmp' || mnemonic.endsWith(' jmp')) break;
  }
  return false;
}

function isPadding(start, end) {
  return [...instructions(start, end)].every(({ mnemonic }) => mnemonic === 'nop' || mnemonic === 'int3');
}

// All that the relocator writes is relative, so it is enough that the copy and its output lie as far apart as the
// function and its detour do.
function relocate(code, [address, distance], maxBytes) {
  const [start, end] = copyOf(code), output = Memory.alloc(SCRATCH_BYTES);
  if (mayJumpIntoStart(new Uint8Array(code)) && loopsIntoStart(start, end)) return null;
  const writer = new X86Writer(output, { pc: distance < 0 ? start.sub(-distance) : start.add(distance) });
  const relocator = new X86Relocator(start, writer);
  let movedBytes = 0;
  while (movedBytes < JUMP_BYTES && !relocator.eoi) {
    movedBytes = relocator.readOne();
    // An int3 is a debugger's breakpoint, which only works where the debugger put it.
    if (movedBytes === 0 || relocator.input.mnemonic === 'int3') return null;
  }
  // A function that is shorter than the jump can lend it the padding before the next.
  const reachesNext = address % FUNCTION_ALIGNMENT + JUMP_BYTES > FUNCTION_ALIGNMENT;
  if (movedBytes < JUMP_BYTES && (reachesNext || !isPadding(start.add(movedBytes), start.add(JUMP_BYTES)))) return null;
  relocator.writeAll();
  if (!relocator.eoi) writer.putJmpAddress(start.add(movedBytes));
  writer.flush();
  return writer.offset > maxBytes ? null : Array.from(new Uint8Array(output.readByteArray(writer.offset)));
}

rpc.exports = {
  // The functions' first bytes come in a row, as many of each.
  relocate: (functions, maxBytes, codes) => functions.map((each, index) => {
    const bytes = codes.byteLength / functions.length;
    try {
      return relocate(codes.slice(index * bytes, (index + 1) * bytes), each, maxBytes);
    } catch (invalidInstruction) {
      return null;
    }
  }),

  // How far from a function the variable lies in which it stores its first argument, or null.
  findStore(code) {
    const [start, end] = copyOf(code), loaded = {};
    const isRelative = operand => operand?.type === 'mem' && operand.value.base === 'rip';
    for (const { mnemonic, operands: [to, from], next } of instructions(start, end)) {
      if (mnemonic === 'ret' || mnemonic === 'call' || mnemonic === 'jmp') break;
      if (mnemonic === 'lea' && isRelative(from)) loaded[to.value] = next.add(from.value.disp);
      if (mnemonic === 'mov' && to.type === 'mem' && from.value === 'rdi')
        return (isRelative(to) ? next : loaded[to.value.base])?.add(to.value.disp).sub(start).toInt32() ?? null;
    }
    return null;
  },
};
