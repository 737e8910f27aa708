# Builds the virtual GPU and the samples. Paths count from the root of the checkout.
#
# build/hip-VERSION/lib   AMD's runtime and the virtual GPU: LD_LIBRARY_PATH alone selects both
# build/hip-VERSION/bin   the samples, linked against that runtime
# build/native            the samples, for this machine's own GPU and runtime

HIPCC := HIP_PLATFORM=amd hipcc
HIP_FLAGS := -std=c++17 -O2 -g -Wall -Wextra -Wno-unused-command-line-argument -Wno-deprecated-declarations
VIRTUAL_HIPCC := $(HIPCC) $(HIP_FLAGS) -Werror --offload-arch=gfx90a
WARNINGS := -Wall -Wextra -Werror
RUNTIMES := build/hip-5.2.3 build/hip-6.3.3
PROGRAMS := $(patsubst samples/%.hip,%,$(wildcard samples/*.hip samples/advice/*.hip))
VIRTUAL_GPU := build/virtual_gpu/libhsa-runtime64.so.1
ROCTX := build/stand_ins/libroctx64.so.4 build/stand_ins/librocprofiler-sdk-roctx.so.1

samples: $(foreach runtime,$(RUNTIMES),$(PROGRAMS:%=$(runtime)/bin/%))
	@:

build/virtual_gpu/%.o: samples/virtual_gpu/%.cpp $(wildcard samples/virtual_gpu/*.h)
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -O2 -g -fPIC $(WARNINGS) -c $< -o $@

# Its own libstdc++, so that it does not matter which one a runtime brings.
$(VIRTUAL_GPU): $(patsubst samples/%.cpp,build/%.o,$(wildcard samples/virtual_gpu/*.cpp))
	$(CXX) -shared -static-libstdc++ -static-libgcc $^ -o $@ \
		-Wl,-soname,$(@F),--no-undefined,-z,nodelete,--version-script=samples/virtual_gpu/exports.map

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

# The 6.3.3 package has no headers, so one object, compiled with Debian's, is linked against each runtime.
build/objects/%.o: samples/%.hip $(wildcard samples/*.h samples/advice/*.h)
	@mkdir -p $(@D)
	$(VIRTUAL_HIPCC) -fPIC -c $< -o $@

LINK = mkdir -p $(@D) && $(CXX) $< -o $@ -L$| -lamdhip64 -Wl,--allow-shlib-undefined

build/hip-5.2.3/bin/%: build/objects/%.o | build/hip-5.2.3/lib
	$(LINK)

build/hip-6.3.3/bin/%: build/objects/%.o | build/hip-6.3.3/lib
	$(LINK)

build/native/%: samples/%.hip $(wildcard samples/*.h)
	@mkdir -p $(@D)
	$(HIPCC) $(HIP_FLAGS) $< -o $@
