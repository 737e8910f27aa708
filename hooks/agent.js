// Finds the runtimes in a process and points their entry points at the C wrappers. It runs when it is loaded and
// when a library is, and never in a hooked call.

const PLATFORMS = [
  [/^libamdhip64/, 'hip'],
  [/^libcuda\.so/, 'cuda'],
  [/^(libroctx64|librocprofiler-sdk-roctx)/, 'roctx'],
];
const RTLD_LAZY = 1, RTLD_NOW = 2, RTLD_NOLOAD = 4, RTLD_NODELETE = 0x1000, MFD_CLOEXEC = 1;
const LIBRARY_NAME = 'hiptrace-hooks';

function libc(name, returns, parameters) {
  return new NativeFunction(Module.getGlobalExportByName(name), returns, parameters);
}
const dlopen = libc('dlopen', 'pointer', ['pointer', 'int']);
const dlsym = libc('dlsym', 'pointer', ['pointer', 'pointer']);
const text = Memory.allocUtf8String;

let library, plan, hookAt, forgetAddresses;
let installedCount = 0, plannedCount = 0;
const planned = new Set();

function exported(name, returns, parameters) {
  // Exclusive, so that no other thread's library load gets between planning and installing.
  return new NativeFunction(dlsym(library, text(name)), returns, parameters, { scheduling: 'exclusive' });
}

// Through a memfd, the library reaches a process that cannot see our files. Its descriptor stays open, because the
// loader would take a later file of the same number for it.
function loadLibrary(bytes) {
  const low = libc('memfd_create', 'int', ['pointer', 'uint'])(text(LIBRARY_NAME), MFD_CLOEXEC);
  const fd = libc('fcntl', 'int', ['int', 'int', '...', 'int'])(low, 1030 /* F_DUPFD_CLOEXEC */, 100);
  libc('close', 'int', ['int'])(low);
  libc('write', 'long', ['int', 'pointer', 'ulong'])(fd, bytes.unwrap(), bytes.byteLength);
  const path = `/proc/self/fd/${fd}`;
  const handle = dlopen(text(path), RTLD_NOW | RTLD_NODELETE);
  if (handle.isNull()) throw new Error(libc('dlerror', 'pointer', [])().readUtf8String());
  return handle;
}

// Not findExportByName, which would keep every module that it is asked about loaded for good.
function isOurLibrary(module) {
  return /memfd:|^\/proc\/self\/fd\//.test(module.path) && module.enumerateExports().some(each => each.name === 'hiptrace_open');
}

// hipRegisterTracerCallback only stores its argument. Knowing where lets the wrappers see who holds the slot.
function findActivitySlot(address) {
  const loaded = {};
  for (let count = 0; address !== undefined && count < 8; count++) {
    const { mnemonic, operands, next } = Instruction.parse(address);
    const [to, from] = operands;
    const relative = operand => operand?.type === 'mem' && operand.value.base === 'rip';
    if (mnemonic === 'ret' || mnemonic === 'call') break;
    if (mnemonic === 'lea' && relative(from)) loaded[to.value] = next.add(from.value.disp);
    if (mnemonic === 'mov' && to.type === 'mem' && from.value === 'rdi')
      return (relative(to) ? next : loaded[to.value.base])?.add(to.value.disp) ?? NULL;
    address = next;
  }
  return NULL;
}

function planRuntime(platform, addresses) {
  const find = new NativeCallback(name => addresses.get(name.readUtf8String()) ?? NULL, 'pointer', ['pointer']);
  plannedCount = plan(text(platform), find, findActivitySlot(addresses.get('hipRegisterTracerCallback')));
}

function planModule(module) {
  const platform = PLATFORMS.find(([pattern]) => pattern.test(module.name))?.[1];
  if (platform === undefined || planned.has(module.base.toString())) return false;
  planned.add(module.base.toString());
  planRuntime(platform, new Map(module.enumerateExports().map(each => [each.name, each.address])));
  // Hooked code must stay mapped. Not now, because the loader may be in the middle of loading it.
  setImmediate(() => dlopen(text(module.path), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE));
  return true;
}

function plannedHooks() {
  return Array.from({ length: plannedCount - installedCount }, (_, index) => hookAt(installedCount + index));
}

// A five-byte jump fits even the shortest export, and nothing can return into the middle of it. It reaches only
// 2 GiB, so it goes by way of a longer jump placed nearby.
const MAX_JUMP_BYTES = 0x70000000, VENEER_BYTES = 16, VENEER_PAGE_BYTES = 4096;
const veneerPages = [];

function veneer(target, thunk) {
  let page = veneerPages.at(-1);
  const isNear = page && target.add(MAX_JUMP_BYTES).sub(page.base).compare(ptr(2 * MAX_JUMP_BYTES)) < 0;
  if (!isNear || page.used === VENEER_PAGE_BYTES) {
    const near = { near: target, maxDistance: MAX_JUMP_BYTES / 2, protection: 'r-x' };
    veneerPages.push(page = { base: Memory.alloc(VENEER_PAGE_BYTES, near), used: 0 });
  }
  const address = page.base.add(page.used);
  page.used += VENEER_BYTES;
  Memory.patchCode(address, VENEER_BYTES, code => {
    code.writeByteArray([0xff, 0x25, 0, 0, 0, 0]).add(6).writePointer(thunk);  // jmp [rip]
  });
  return address;
}

// A small function can begin with a loop, which would jump into the middle of the patch.
function loopsIntoStart(target) {
  for (let address = target, count = 0; count < 16; count++) {
    const { mnemonic, opStr, next } = Instruction.parse(address);
    const isJump = mnemonic.startsWith('j'), isDirect = opStr.startsWith('0x');
    if (isJump && isDirect && ptr(opStr).sub(target).sub(1).compare(ptr(4)) < 0) return true;
    if (mnemonic === 'ret' || (isJump && !isDirect)) break;
    address = next;
  }
  return false;
}

// Returns the functions that cannot be hooked.
function install() {
  const failed = [];
  for (const hook of plannedHooks()) {
    const target = hook.readPointer();
    try {
      if (loopsIntoStart(target)) throw new Error('a loop in the way');
      const near = veneer(target, hook.add(8).readPointer());
      const redirect = { target, redirectSpaceHint: 5, writeRedirect: ({ writer }) => writer.putJmpAddress(near) };
      hook.add(16).writePointer(Interceptor.replaceFast(redirect, near));
    } catch (error) {
      failed.push(DebugSymbol.fromAddress(target).name ?? target.toString());
    }
  }
  installedCount = plannedCount;
  // Otherwise Frida patches only once no thread is in any script, and the program may have gone on by then.
  Interceptor.flush();
  return failed;
}

let report;
const remote = run => new NativeCallback(() => (report = text(run() ?? '')), 'pointer', []);
const remoteInstall = remote(() => install().join(', '));
const remoteWatch = remote(() => {
  Process.attachModuleObserver({
    onAdded(module) {
      if (planModule(module)) install();
    },
    onRemoved: () => forgetAddresses(),
  });
});

// Unloading a script frees its trampolines under the threads that are in them, so this one is made eternal before it
// patches anything. That ends its RPC, so a second copy of it then calls the first.
rpc.exports = {
  // ownFunctions: the link-time addresses of the HIP entry points that the executable defines itself.
  // Returns the functions to be patched and the two addresses to call next, or null if the process had the hooks already.
  prepare(ownFunctions, bytes) {
    const resident = Process.enumerateModules().find(isOurLibrary);
    library = resident ? dlopen(text(resident.path), RTLD_LAZY | RTLD_NOLOAD) : loadLibrary(bytes);
    if (!exported('hiptrace_open', 'bool', [])()) throw new Error('no shared memory could be set up');
    if (resident) return null;
    plan = exported('hiptrace_plan', 'int', ['pointer', 'pointer', 'pointer']);
    hookAt = exported('hiptrace_hook', 'pointer', ['int']);
    forgetAddresses = exported('hiptrace_forget_addresses', 'void', []);
    Process.enumerateModules().forEach(planModule);
    planRuntime('libc', new Map([['_exit', Module.getGlobalExportByName('_exit')]]));
    const own = Object.entries(ownFunctions);
    if (own.length > 0) {
      const { base } = Process.mainModule;
      const bias = base.add(16).readU16() === 2 /* ET_EXEC */ ? NULL : base;
      planRuntime('hip', new Map(own.map(([name, address]) => [name, bias.add(address)])));
    }
    return [plannedHooks().map(hook => hook.readPointer()), remoteInstall, remoteWatch];
  },

  runAt: address => new NativeFunction(ptr(address), 'pointer', [])().readUtf8String(),
};
