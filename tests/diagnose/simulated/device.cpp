// A stand-in GPU on the CPU: PyTorch's host allocator made pluggable, and kernels with known bugs.
// A tensor counts as on the "host" if its memory is NumPy's.
#include <ATen/ops/zeros.h>
#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <csignal>
#include <map>
#include <set>

static void *(*allocate_guarded)(size_t, int, void *);
static void (*release_guarded)(void *, size_t, int, void *);
static std::string fault;
static const float *unreachable;

struct Pluggable : c10::Allocator {
    using Block = std::pair<void *, size_t>;
    c10::DataPtr allocate(size_t size) override {
        auto *block = new Block(allocate_guarded(size, 0, nullptr), size);
        auto release = [](void *context) {
            auto *block = static_cast<Block *>(context);
            release_guarded(block->first, block->second, 0, nullptr);
            delete block;
        };
        return {block->first, block, release, c10::Device(c10::kCPU)};
    }
    void copy_data(void *to, const void *from, size_t size) const override { memcpy(to, from, size); }
};

extern "C" void use_allocator(const char *path, const char *allocate, const char *release) {
    void *library = dlopen(path, RTLD_NOW);
    *(void **)&allocate_guarded = dlsym(library, allocate);
    *(void **)&release_guarded = dlsym(library, release);
    c10::SetCPUAllocator(new Pluggable, 100);
}

// As CUDA's caching allocator does, give freed memory to the next tensor of the same stream.
static auto &spares = *new std::map<std::pair<int, size_t>, std::vector<void *>>;
static auto &recorded = *new std::set<void *>;
static int pool;

struct Pools : Pluggable {
    struct Block { void *pointer; std::vector<void *> *home; };
    c10::DataPtr allocate(size_t size) override {
        auto &home = spares[{pool, size}];
        auto *block = new Block{home.empty() ? aligned_alloc(64, size / 64 * 64 + 64) : home.back(), &home};
        if (!home.empty()) home.pop_back();
        auto release = [](void *context) {
            auto *block = static_cast<Block *>(context);
            if (!recorded.count(block->pointer)) block->home->push_back(block->pointer);
            delete block;
        };
        return {block->pointer, block, release, c10::Device(c10::kCPU)};
    }
};

extern "C" void use_pools() { c10::SetCPUAllocator(new Pools, 50); }
extern "C" void set_pool(int stream) { pool = stream; }
extern "C" void never_reuse(void *pointer) { recorded.insert(pointer); }

extern "C" const char *current_fault() { return fault.c_str(); }

// Copies source[first + i] to out[to + i].
extern "C" void copy(float *out, const float *source, long count, long first, long to) {
    if (source == unreachable) raise(SIGSEGV);
    for (long i = 0; i < count; i++) ((volatile float *)out)[to + i] = source[first + i];
}

extern "C" void put_on_host(const float *pointer) { unreachable = pointer; }

// The `sizes` are rightly read on the host: {result's length, count, first, to}.
static at::Tensor shift(at::Tensor source, at::Tensor sizes) {
    if (!source.storage().resizable() || sizes.storage().resizable()) raise(SIGSEGV);
    auto *n = sizes.data_ptr<int64_t>();
    auto out = at::zeros({n[0]});
    copy(out.data_ptr<float>(), source.data_ptr<float>(), n[1], n[2], n[3]);
    return out;
}

static at::Tensor look_up(at::Tensor table, at::Tensor rows, at::Tensor columns, bool asserting) {
    auto out = at::zeros({rows.numel()});
    for (long i = 0; i < rows.numel(); i++) {
        long at = rows.data_ptr<int64_t>()[i] * table.size(1) + columns.data_ptr<int64_t>()[i];
        if (asserting && (at < 0 || at >= table.numel())) fault = "device-side assert triggered";
        else out.data_ptr<float>()[i] = table.data_ptr<float>()[at];
    }
    return out;
}

// Loads 16 bytes at once, from the start of each row.
extern "C" void load_wide(const float *row) {
    if (reinterpret_cast<uintptr_t>(row) % 16) fault = "misaligned address";
}

static void load_rows(at::Tensor narrow, at::Tensor wide, long row_stride) {
    for (long row = 0; row < wide.size(0); row++) load_wide(wide.data_ptr<float>() + row * row_stride);
}

// Works out where each row starts in 32 bits.
extern "C" long sum_rows(const uint8_t *table, long rows, long stride) {
    long sum = 0;
    for (long row = 0; row < rows; row++) sum += table[static_cast<int32_t>(row * stride)];
    return sum;
}

static long sum_first_column(at::Tensor table) {
    return sum_rows(table.data_ptr<uint8_t>(), table.size(0), table.stride(0));
}

// Reads its boxes as torchvision's roi_align does: the number of an image, and a coordinate.
static at::Tensor crop(at::Tensor images, at::Tensor boxes) {
    auto out = at::zeros({boxes.size(0)});
    auto *box = boxes.data_ptr<float>();
    for (long i = 0; i < boxes.size(0); i++, box += 2)
        out.data_ptr<float>()[i] = images.data_ptr<float>()[long(box[0]) * images.size(1) + long(box[1])];
    return out;
}

// As if its sum had been taken in another order each time.
static at::Tensor wobble(at::Tensor x) {
    static int calls;
    auto out = x.clone();
    reinterpret_cast<int *>(out.data_ptr<float>())[1] ^= ++calls & 1;
    return out;
}

TORCH_LIBRARY(simulated, m) { m.def("look_up(Tensor table, Tensor rows, Tensor columns, bool asserting) -> Tensor", look_up); }

PYBIND11_MODULE(device, m) {
    m.def("shift", shift, pybind11::arg("source"), pybind11::arg("sizes"));
    m.def("wobble", wobble);
    m.def("load_rows", load_rows, pybind11::arg("narrow"), pybind11::arg("wide"), pybind11::arg("row_stride"));
    m.def("sum_first_column", sum_first_column);
    m.def("crop", crop);
    m.def("unwritten", [](at::Tensor x) {
        static int calls;
        auto out = x.new_empty({4});
        if (!std::isnan(out.data_ptr<float>()[3]))
            out.data_ptr<float>()[3] = ++calls;  // junk, unless PyTorch has filled it with NaN
        return out.slice(0, 0, 3).zero_(), out;
    });
}
