# Builds the virtual GPU and the samples. Paths count from the root of the checkout.
#
# build/hip-VERSION/lib   AMD's runtime and the virtual GPU: LD_LIBRARY_PATH alone selects both
# build/hip-VERSION/bin   the samples, linked against that runtime
# build/native            the samples, for this machine's own GPU and runtime

HIPCC := HIP_PLATFORM=amd hipcc
HIP_FLAGS := -std=c++17 -O2 -g -Wall -Wextra -Wno-unused-command-line-argument -Wno-deprecated-declarations
VIRTUAL_HIPCC := $(HIPCC) $(HIP_FLAGS) -Werror --offload-arch=gfx90a
WARNINGS := -Wall -Wextra -Werror
RUNTIMES := build/hip-5.2.3 build/hip-6.3.3 build/hip-7
PROGRAMS := $(patsubst samples/%.hip,%,$(wildcard samples/*.hip samples/advice/*.hip))
VIRTUAL_GPU := build/virtual_gpu/libhsa-runtime64.so.1
ROCTX := build/stand_ins/libroctx64.so.4 build/stand_ins/librocprofiler-sdk-roctx.so.1

VARIANTS := habits-tsan names-stripped names-no-pie resources-gfx1030 module.hsaco libalpha.so libomega.so libeager.so \
	libbackend.so libcall_tree.so librccl.so Kernels.class
RCCL_PROGRAMS := ranks collectives
HEADERS := $(wildcard samples/*.h samples/advice/*.h)

samples: $(foreach runtime,$(RUNTIMES),$(addprefix $(runtime)/bin/,$(PROGRAMS) $(VARIANTS))) \
		build/hip-7/bin/newer_libc build/without_hip/outlined build/without_hip/inlined build/canary
	@:

build/virtual_gpu/%.o: samples/virtual_gpu/%.cpp $(wildcard samples/virtual_gpu/*.h)
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -O2 -g -fPIC $(WARNINGS) -c $< -o $@

# Its own libstdc++, so that it does not matter which one a runtime brings.
$(VIRTUAL_GPU): $(patsubst samples/%.cpp,build/%.o,$(wildcard samples/virtual_gpu/*.cpp))
	$(CXX) -shared -static-libstdc++ -static-libgcc $^ -o $@ \
		-Wl,-soname,$(@F),--no-undefined,-z,nodelete,--version-script=samples/virtual_gpu/exports.map

build/virtual_gpu/in_program.o: samples/virtual_gpu/in_program.c
	mkdir -p $(@D) && $(CC) -O2 -fPIC $(WARNINGS) -c $< -o $@

$(ROCTX): samples/stand_ins/roctx.c
	@mkdir -p $(@D)
	$(CC) -O2 -shared -fPIC $(WARNINGS) -Wno-unused-parameter $(if $(findstring sdk,$@),-DROCPROFILER_SDK) \
		-Wl,-soname,$(@F) $< -o $@

build/hip-5.2.3/lib: | $(VIRTUAL_GPU) $(ROCTX)
	mkdir -p $@.new
	ln -sf $(realpath $(shell $(CC) -print-file-name=libamdhip64.so.5)) $@.new/libamdhip64.so.5
	ln -sf libamdhip64.so.5 $@.new/libamdhip64.so
	ln -srf $| $@.new
	mv $@.new $@

# These libraries look beside themselves first, which for a link is beside the link. So the folder takes
# all that they need from the conda environment, except the real GPU driver.
build/hip-6.3.3/lib: | build/conda.done $(VIRTUAL_GPU) $(ROCTX)
	mkdir -p $@.new
	for name in libamdhip64.so libamdhip64.so.6 libhiprtc.so libhiprtc.so.6 libhiprtc-builtins.so.6 libnuma.so.1 \
		libamd_comgr.so.2 $$(ldd build/conda/lib/libamd_comgr.so.2 | awk '$$3 ~ /build.conda/ { print $$1 }'); \
		do ln -srf build/conda/lib/$$name $@.new/$$name; done
	ln -srf $(VIRTUAL_GPU) $(ROCTX) $@.new
	mv $@.new $@

build/debian-hip-7.done: samples/fetch_hip_7.sh | build/packages.done
	$< build/debian-hip-7
	@touch $@

# It needs a newer C library than Debian 12's. That must stay off LD_LIBRARY_PATH, where every program would find it,
# so the samples name it and its loader themselves, and bin/newer_libc starts any other program with them.
HIP_7_ROOT := $(CURDIR)/build/debian-hip-7/root/usr/lib/x86_64-linux-gnu
build/hip-7/bin/%: SYSTEM = -Wl,--dynamic-linker=$(HIP_7_ROOT)/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,$(HIP_7_ROOT)

build/hip-7/bin/newer_libc: samples/samples.mk
	mkdir -p $(@D)
	printf '#!/bin/sh\nexec %s/ld-linux-x86-64.so.2 --library-path "$$LD_LIBRARY_PATH:%s" "$$@"\n' \
		$(HIP_7_ROOT) $(HIP_7_ROOT) > $@
	chmod +x $@

build/hip-7/lib: | build/debian-hip-7.done $(VIRTUAL_GPU) $(ROCTX)
	mkdir -p $@.new
	ln -srf $(VIRTUAL_GPU) $(ROCTX) $@.new
	ln -sf $(foreach name,amdhip64 amd_comgr LLVM xml2 z3 roctx64,$(HIP_7_ROOT)/lib$(name).so.*) $@.new
	ln -sf libamdhip64.so.7 $@.new/libamdhip64.so
	mv $@.new $@

# The 6.3.3 package has no headers, so one object, compiled with Debian's, is linked against each runtime.
COMPILE = mkdir -p $(@D) && $(VIRTUAL_HIPCC) -fPIC -c $< -o $@
JDK = $(patsubst %/bin/javac,%,$(realpath $(shell command -v javac)))

build/objects/%.o: samples/%.hip $(HEADERS)
	$(COMPILE)

build/objects/resources-gfx1030.o: samples/resources.hip $(HEADERS)
	$(subst gfx90a,gfx1030,$(COMPILE))

build/objects/libalpha.o build/objects/libomega.o build/objects/libeager.o: build/objects/lib%.o: \
		samples/libraries/plugin.hip
	$(COMPILE) -DKERNEL=$* $(if $(filter eager,$*),-DSTART_WHILE_LOADING)

build/objects/libcall_tree.o: samples/libraries/call_tree.hip $(HEADERS)
	$(COMPILE)

build/objects/librccl.o: samples/stand_ins/rccl.hip $(wildcard samples/stand_ins/*.h) samples/virtual_gpu/paced.h
	$(COMPILE)

$(RCCL_PROGRAMS:%=build/objects/%.o): samples/stand_ins/rccl.h

build/objects/libbackend.o: samples/jvm/backend.hip $(HEADERS)
	$(COMPILE) -I$(JDK)/include -I$(JDK)/include/linux

build/objects/module.hsaco: samples/libraries/module.hip
	mkdir -p $(@D) && $(VIRTUAL_HIPCC) --genco $< -o $@

build/objects/Kernels.class: samples/jvm/Kernels.java
	javac -Werror -d $(@D) $<

PROGRAM_OBJECTS := build/objects/%.o build/virtual_gpu/in_program.o
LINK = mkdir -p $(@D) && $(CXX) $^ -o $@ -L$| -lamdhip64 -Wl,--allow-shlib-undefined $(SYSTEM)

define RULES_OF_RUNTIME
$1/bin/%: $(PROGRAM_OBJECTS) | $1/lib
	$$(LINK)
$1/bin/%-stripped: $(PROGRAM_OBJECTS) | $1/lib
	$$(LINK) -s
$1/bin/%-tsan: $(PROGRAM_OBJECTS) | $1/lib
	$$(LINK) -fsanitize=thread
$1/bin/%-no-pie: $(PROGRAM_OBJECTS) | $1/lib
	$$(LINK) -no-pie
$1/bin/%.so: build/objects/%.o | $1/lib
	$$(LINK) -shared -Wl,--as-needed,-rpath,'$$$$ORIGIN' $(if $(findstring 6.3.3,$1),-lhiprtc)
$1/bin/librccl.so: build/objects/librccl.o | $1/lib
	$$(LINK) -shared -Wl,-soname,$$(@F)
$(RCCL_PROGRAMS:%=$1/bin/%): $1/bin/%: $(PROGRAM_OBJECTS) $1/bin/librccl.so | $1/lib
	$$(LINK) -Wl,-rpath,'$$$$ORIGIN'
$1/bin/module.hsaco $1/bin/Kernels.class: $1/bin/%: build/objects/%
	mkdir -p $$(@D) && cp $$< $$@
endef
$(foreach runtime,$(RUNTIMES),$(eval $(call RULES_OF_RUNTIME,$(runtime))))

# Built by the compiler behind hipcc, which would add HIP's headers and library.
build/without_hip/%: samples/without_hip/without_hip.hip
	mkdir -p $(@D) && clang++-15 -x hip -nogpuinc -nogpulib --offload-arch=gfx90a -fhip-new-launch-api -O2 -g \
		$(WARNINGS) $(if $(filter inlined,$*),-DINLINED) -c $< -o $@.o
	$(CXX) $@.o -o $@

build/canary: samples/canary.c
	mkdir -p $(@D) && $(CC) -O2 -g -D_GNU_SOURCE -pthread $(WARNINGS) $< -o $@

build/native/%: samples/%.hip $(HEADERS) | build/native/module.hsaco
	$(HIPCC) $(HIP_FLAGS) $< -o $@

build/native/module.hsaco: samples/libraries/module.hip
	mkdir -p $(@D) && $(HIPCC) $(HIP_FLAGS) --genco $< -o $@
