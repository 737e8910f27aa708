# Builds the virtual GPU and the samples. Paths count from the root of the checkout.
#
# build/hip-VERSION/lib   AMD's runtime and the virtual GPU: LD_LIBRARY_PATH alone selects both
# build/hip-VERSION/bin   the samples, linked against that runtime
# build/hip-7             the same for the stand-in for HIP 7
# build/native            the samples, for this machine's own GPU and runtime

HIPCC := HIP_PLATFORM=amd hipcc
HIP_FLAGS := -std=c++17 -O2 -g -Wall -Wextra -Wno-unused-command-line-argument -Wno-deprecated-declarations
VIRTUAL_HIPCC := $(HIPCC) $(HIP_FLAGS) -Werror --offload-arch=gfx90a
WARNINGS := -Wall -Wextra -Werror
RUNTIMES := build/hip-5.2.3 build/hip-6.3.3
PROGRAMS := $(patsubst samples/%.hip,%,$(wildcard samples/*.hip samples/advice/*.hip))
VIRTUAL_GPU := build/virtual_gpu/libhsa-runtime64.so.1
ROCTX := build/stand_ins/libroctx64.so.4 build/stand_ins/librocprofiler-sdk-roctx.so.1

VARIANTS := habits-tsan names-stripped names-no-pie resources-gfx1030 module.hsaco libalpha.so libomega.so libeager.so \
	libbackend.so Kernels.class
HIP_7_PROGRAMS := steps launches observer graphs module.hsaco
HEADERS := $(wildcard samples/*.h samples/advice/*.h)

samples: $(foreach runtime,$(RUNTIMES),$(addprefix $(runtime)/bin/,$(PROGRAMS) $(VARIANTS))) \
		$(HIP_7_PROGRAMS:%=build/hip-7/bin/%) build/without_hip/outlined build/without_hip/inlined build/canary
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

# The stand-in defines what it changes; every other function of 6.3.3 gets a line that passes it through.
NOT_ERRORS := ^__hip(Un)?[rR]egister|^hip(GetError|KernelNameRef|ApiName|GetCmdName|GetStreamDeviceId|RegisterTracer)
build/hip-7/lib/libamdhip64.so.7: samples/stand_ins/hip7.cpp | build/hip-6.3.3/lib
	rm -rf $(@D) && mkdir -p $(@D) && cp -P $|/* $(@D) && rm $(@D)/libamdhip64.*
	cp $|/libamdhip64.so $(@D)/libunderneath.so
	nm -D --defined-only --format=just-symbols --without-symbol-versions $|/libamdhip64.so \
		| grep -E '^(__)?hip[A-Z]|^_Z24hip' | grep -vxF "$$(sed -n 's/^int \(hip\w*\)(.*/\1/p' $<)" \
		| sed -E '/$(NOT_ERRORS)/s/.*/RETURNS_OTHER(&)/; t; s/.*/RETURNS_ERROR(&)/' > build/hip-7/passed_through.h
	$(CXX) -std=c++17 -O1 -shared -fPIC $(WARNINGS) -fpatchable-function-entry=16 -Ibuild/hip-7 \
		-Wl,-soname,$(@F),-Bsymbolic $< -o $@
	ln -s $(@F) $(@D)/libamdhip64.so

build/hip-7/lib: build/hip-7/lib/libamdhip64.so.7 ;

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

build/objects/libbackend.o: samples/jvm/backend.hip $(HEADERS)
	$(COMPILE) -I$(JDK)/include -I$(JDK)/include/linux

build/objects/module.hsaco: samples/libraries/module.hip
	mkdir -p $(@D) && $(VIRTUAL_HIPCC) --genco $< -o $@

build/objects/Kernels.class: samples/jvm/Kernels.java
	javac -Werror -d $(@D) $<

LINK = mkdir -p $(@D) && $(CXX) $< -o $@ -L$| -lamdhip64 -Wl,--allow-shlib-undefined

define RULES_OF_RUNTIME
$1/bin/%: build/objects/%.o | $1/lib
	$$(LINK)
$1/bin/%-stripped: build/objects/%.o | $1/lib
	$$(LINK) -s
$1/bin/%-tsan: build/objects/%.o | $1/lib
	$$(LINK) -fsanitize=thread
$1/bin/%-no-pie: build/objects/%.o | $1/lib
	$$(LINK) -no-pie
$1/bin/%.so: build/objects/%.o | $1/lib
	$$(LINK) -shared -Wl,--as-needed,-rpath,'$$$$ORIGIN' $(if $(findstring 5.2.3,$1),,-lhiprtc)
$1/bin/module.hsaco $1/bin/Kernels.class: $1/bin/%: build/objects/%
	mkdir -p $$(@D) && cp $$< $$@
endef
$(foreach runtime,$(RUNTIMES) build/hip-7,$(eval $(call RULES_OF_RUNTIME,$(runtime))))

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
