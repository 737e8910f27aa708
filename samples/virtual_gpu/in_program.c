// Linked into each sample.
// At exit, HIP 7.2 destroys its tables while its handler of the last work may still be erasing from them, which crashes
// about one run in 200 on a busy machine. Only a destructor of the program itself runs between the runtime's last
// wait and its own destructors.
__attribute__((weak)) void vgpu_await_handlers(void);

__attribute__((destructor)) static void await_handlers(void) {
  if (vgpu_await_handlers) vgpu_await_handlers();
}
