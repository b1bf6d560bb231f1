/* Plays a plan with no Python of ours in between: finds the script that fits a call's tensors, works
   out its sizes, allocates, and launches through the CUDA driver. It needs no header from CUDA or
   PyTorch. `plan.py` does the same in Python, and `script.py` writes the scripts.

   A script is a list of 64-bit words:

     for each tensor   dimensions (-1 for None), dtype
     instructions      their number, and then for each: operation, left, right
     the GPU's number, and the number of slots
     commands          ALLOCATE dtype view
                       FREE slot
                       CALL function count view...
                       ZERO address bytes
                       LAUNCH function programs threads shared_bytes count address...
                       RETURN count slot...

   A view is: slot, offset, dimensions, shape..., strides.... An address is a slot and an offset into
   it, or NO_SLOT and a plain integer. Whatever depends on a size is the number of a register.
   Python objects are given by their addresses. */
#include <Python.h>
#include <dlfcn.h>
#include <stdint.h>

typedef int64_t word;

enum { CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, LESS, AT_MOST, EQUAL, UNEQUAL };
enum { ALLOCATE, FREE, CALL, ZERO, LAUNCH, RETURN };
enum { SCRIPT_WORDS, SCRIPT_DEVICE, SCRIPT_ALLOCATE };
enum { NO_SLOT = -1, MOST_TENSORS = 16, MOST_DIMENSIONS = 8 };

/* ---- The CUDA driver, and what we need of PyTorch ---- */

struct launch_config { /* CUlaunchConfig */
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
};

static int (*launch_kernel)(const struct launch_config *, void *, void **parameters, void **);
static int (*fill)(word address, unsigned char value, size_t bytes, void *stream);
static int (*get_context)(void **context);
static int (*set_context)(void *context);
static int (*primary_context)(void **context, int device);
static int (*describe_error)(int status, const char **text);

static PyObject *current_device, *current_stream, *view_of;
static struct {
    PyObject *shape, *stride, *dtype, *device, *data_ptr, *storage_offset, *untyped_storage,
        *nbytes, *is_neg;
} names;

/* A new thread, such as autograd's, has no context until something gives it one. */
static int ensure_context(int device) {
    void *context;
    int status = get_context(&context);
    if (status || context) return status;
    status = primary_context(&context, device);
    return status ? status : set_context(context);
}

/* Takes a new reference to an int, or NULL after an error. Returns whether there was an int. */
static int take_integer(PyObject *object, word *value) {
    if (!object) return 0;
    *value = PyLong_AsLongLong(object);
    Py_DECREF(object);
    return *value != -1 || !PyErr_Occurred();
}

/* The same for a tuple of ints. Returns its length, or -1. */
static int take_integers(PyObject *tuple, word *values) {
    if (!tuple) return -1;
    Py_ssize_t length = PyTuple_Size(tuple);
    if (length > MOST_DIMENSIONS) length = -1;
    for (int i = 0; i < length; i++) values[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    Py_DECREF(tuple);
    return PyErr_Occurred() ? -1 : length;
}

/* ---- Which script fits a call ---- */

struct call {
    PyObject *const *tensors;
    int count, fact_count;
    PyObject *device; /* a reference of our own */
    word kinds[2 * MOST_TENSORS], addresses[MOST_TENSORS];
    word facts[MOST_TENSORS * (3 + 2 * MOST_DIMENSIONS)];
};

static int is_on_the_calls_device(PyObject *tensor, struct call *call) {
    PyObject *device = PyObject_GetAttr(tensor, names.device);
    if (!device) return 0;
    if (!call->device) return call->device = device, 1;
    int is_same = PyObject_RichCompareBool(device, call->device, Py_EQ) == 1;
    Py_DECREF(device);
    return is_same;
}

/* As `plan.describe`. Returns 0, perhaps with an error set, for a tensor that no script is for. */
static int describe(struct call *call, int index) {
    PyObject *tensor = call->tensors[index], *storage, *dtype;
    word *kind = call->kinds + 2 * index, *facts = call->facts + call->fact_count, is_negated;
    if (tensor == Py_None) return kind[0] = -1, kind[1] = 0, 1;

    if (!is_on_the_calls_device(tensor, call)) return 0;
    if (!take_integer(PyObject_CallMethodNoArgs(tensor, names.is_neg), &is_negated) || is_negated)
        return 0;
    if (!(dtype = PyObject_GetAttr(tensor, names.dtype))) return 0;
    kind[1] = (word)dtype;
    Py_DECREF(dtype); /* PyTorch keeps it */

    if ((kind[0] = take_integers(PyObject_GetAttr(tensor, names.shape), facts + 3)) < 0) return 0;
    PyObject *strides = PyObject_CallMethodNoArgs(tensor, names.stride);
    if (take_integers(strides, facts + 3 + kind[0]) != kind[0]) return 0;
    if (!take_integer(PyObject_CallMethodNoArgs(tensor, names.data_ptr), facts)) return 0;
    if (!take_integer(PyObject_CallMethodNoArgs(tensor, names.storage_offset), facts + 1)) return 0;
    if (!(storage = PyObject_CallMethodNoArgs(tensor, names.untyped_storage))) return 0;
    int has_size = take_integer(PyObject_CallMethodNoArgs(storage, names.nbytes), facts + 2);
    Py_DECREF(storage);

    call->addresses[index] = facts[0];
    call->fact_count += 3 + 2 * kind[0];
    return has_size;
}

/* As `sizes.evaluate`, from `next` on. A number that 64 bits cannot hold is left to Python. */
static int evaluate(const word *instruction, word count, const word *values, word *next) {
    for (; count; count--, instruction += 3, next++) {
        if (instruction[0] == CONSTANT) {
            *next = instruction[1];
            continue;
        }
        word left = values[instruction[1]], right = values[instruction[2]];
        int holds = 1;
        switch (instruction[0]) {
        case ADD: holds = !__builtin_add_overflow(left, right, next); break;
        case SUBTRACT: holds = !__builtin_sub_overflow(left, right, next); break;
        case MULTIPLY: holds = !__builtin_mul_overflow(left, right, next); break;
        case DIVIDE: /* rounding down, as Python does */
            if ((holds = right > 0)) *next = left / right - (left % right < 0);
            break;
        case MAXIMUM: *next = left > right ? left : right; break;
        case LESS: holds = left < right; break;
        case AT_MOST: holds = left <= right; break;
        case EQUAL: holds = left == right; break;
        case UNEQUAL: holds = left != right; break;
        }
        if (!holds) return 0;
    }
    return 1;
}

/* ---- The commands ---- */

struct stage {
    const word *at; /* the next word of the script */
    const word *values;
    PyObject **slots, *allocate;
    word *addresses;
    void *stream;
};

static word read_value(struct stage *stage) { return stage->values[*stage->at++]; }

static word read_address(struct stage *stage) {
    word slot = *stage->at++;
    return (slot == NO_SLOT ? 0 : stage->addresses[slot]) + read_value(stage);
}

static PyObject *read_tuple(struct stage *stage, word length) {
    PyObject *tuple = PyTuple_New(length);
    for (word i = 0; tuple && i < length; i++) {
        PyObject *item = PyLong_FromLongLong(read_value(stage));
        if (item) PyTuple_SET_ITEM(tuple, i, item);
        else Py_CLEAR(tuple);
    }
    return tuple;
}

/* Returns the view's slot. `parts` gets its shape, strides and offset, or NULLs after an error. */
static word read_view(struct stage *stage, PyObject *parts[3]) {
    word slot = *stage->at++, offset = read_value(stage), dimensions = *stage->at++;
    parts[0] = read_tuple(stage, dimensions);
    parts[1] = parts[0] ? read_tuple(stage, dimensions) : NULL;
    parts[2] = parts[1] ? PyLong_FromLongLong(offset) : NULL;
    return slot;
}

static void release(PyObject **objects, word count) {
    for (word i = 0; i < count; i++) Py_XDECREF(objects[i]);
}

static int allocate(struct stage *stage) {
    PyObject *dtype = (PyObject *)*stage->at++, *parts[3], *tensor = NULL;
    word slot = read_view(stage, parts);
    PyObject *arguments[] = {parts[0], parts[1], dtype};
    if (parts[2]) tensor = PyObject_Vectorcall(stage->allocate, arguments, 3, NULL);
    release(parts, 3);
    stage->slots[slot] = tensor;
    return tensor
        && take_integer(PyObject_CallMethodNoArgs(tensor, names.data_ptr), stage->addresses + slot);
}

static int call_pytorch(struct stage *stage) {
    PyObject *function = (PyObject *)*stage->at++, *result = NULL;
    word count = *stage->at++, made = 0;
    PyObject *views[count];
    for (; made < count; made++) {
        PyObject *arguments[4];
        arguments[0] = stage->slots[read_view(stage, arguments + 1)];
        views[made] = arguments[3] ? PyObject_Vectorcall(view_of, arguments, 4, NULL) : NULL;
        release(arguments + 1, 3);
        if (!views[made]) break;
    }
    if (made == count) result = PyObject_Vectorcall(function, views, count, NULL);
    release(views, made);
    Py_XDECREF(result);
    return result != NULL;
}

static int zero(struct stage *stage) {
    word address = read_address(stage);
    return fill(address, 0, read_value(stage), stage->stream);
}

static int launch(struct stage *stage) {
    void *function = (void *)*stage->at++;
    struct launch_config config = {{read_value(stage), 1, 1}, {0, 1, 1}, 0, stage->stream};
    config.block[0] = *stage->at++;
    config.shared_bytes = *stage->at++;
    word count = *stage->at++, arguments[count];
    void *parameters[count];
    for (word i = 0; i < count; i++) {
        arguments[i] = read_address(stage);
        parameters[i] = arguments + i;
    }
    return launch_kernel(&config, function, parameters, NULL);
}

/* All the commands for the driver that come next. It may block, so other threads may run. */
static int call_driver(struct stage *stage, int gpu) {
    int status;
    Py_BEGIN_ALLOW_THREADS
    status = ensure_context(gpu);
    while (!status && (*stage->at == ZERO || *stage->at == LAUNCH))
        status = *stage->at++ == ZERO ? zero(stage) : launch(stage);
    Py_END_ALLOW_THREADS
    if (!status) return 1;
    const char *text;
    if (describe_error(status, &text)) text = "unknown error";
    PyErr_Format(PyExc_RuntimeError, "CUDA error: %s", text);
    return 0;
}

static PyObject *read_results(struct stage *stage) {
    word count = *stage->at++;
    PyObject *results = PyTuple_New(count);
    for (word i = 0; results && i < count; i++) {
        word slot = *stage->at++;
        PyTuple_SET_ITEM(results, i, Py_NewRef(slot == NO_SLOT ? Py_None : stage->slots[slot]));
    }
    return results;
}

static PyObject *run_commands(struct stage *stage, int gpu) {
    for (int is_well = 1; is_well;) {
        switch (*stage->at++) {
        case ALLOCATE: is_well = allocate(stage); break;
        case FREE: Py_CLEAR(stage->slots[stage->at[0]]); stage->at++; break;
        case CALL: is_well = call_pytorch(stage); break;
        case RETURN: return read_results(stage);
        default: stage->at--; is_well = call_driver(stage, gpu);
        }
    }
    return NULL;
}

/* Returns the results, None if the script is not for this call, or NULL after an error. */
static PyObject *try_script(PyObject *script, const struct call *call) {
    const word *at = (const word *)PyBytes_AS_STRING(PyTuple_GET_ITEM(script, SCRIPT_WORDS));
    if (memcmp(at, call->kinds, 2 * call->count * sizeof(word))) Py_RETURN_NONE;
    at += 2 * call->count;

    word instructions = *at++, values[call->fact_count + instructions];
    memcpy(values, call->facts, call->fact_count * sizeof(word));
    if (!evaluate(at, instructions, values, values + call->fact_count)) Py_RETURN_NONE;
    at += 3 * instructions;
    if (PyObject_RichCompareBool(PyTuple_GET_ITEM(script, SCRIPT_DEVICE), call->device, Py_EQ) != 1)
        Py_RETURN_NONE;

    word gpu = *at++, slot_count = *at++, current, stream;
    if (!take_integer(PyObject_CallNoArgs(current_device), &current)) return NULL;
    if (current != gpu) Py_RETURN_NONE;
    if (!take_integer(PyObject_CallFunction(current_stream, "L", (long long)gpu), &stream))
        return NULL;

    PyObject *slots[slot_count];
    word addresses[slot_count];
    for (word i = 0; i < slot_count; i++) {
        slots[i] = i < call->count ? Py_NewRef(call->tensors[i]) : NULL;
        addresses[i] = i < call->count ? call->addresses[i] : 0;
    }
    PyObject *allocator = PyTuple_GET_ITEM(script, SCRIPT_ALLOCATE);
    struct stage stage = {at, values, slots, allocator, addresses, (void *)stream};
    PyObject *results = run_commands(&stage, gpu);
    release(slots, slot_count);
    return results;
}

/* ---- The module ---- */

static PyObject *try_scripts(PyObject *scripts, struct call *call) {
    for (int i = 0; i < call->count; i++) {
        if (!describe(call, i)) {
            if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
            PyErr_Clear();
            Py_RETURN_NONE;
        }
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(scripts); i++) {
        PyObject *results = try_script(PyTuple_GET_ITEM(scripts, i), call);
        if (results != Py_None) return results;
        Py_DECREF(results);
    }
    Py_RETURN_NONE;
}

/* play(scripts, tensors, constants), where `scripts` maps constants to a tuple of scripts. */
static PyObject *play(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3 || !PyDict_Check(arguments[0]) || !PyTuple_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "play takes a dict and two tuples");
    PyObject *scripts = PyDict_GetItemWithError(arguments[0], arguments[2]);
    if (!scripts) PyErr_Clear(); /* a list among the constants has no hash */
    if (!scripts || PyTuple_GET_SIZE(arguments[1]) > MOST_TENSORS) Py_RETURN_NONE;

    struct call call;
    call.tensors = &PyTuple_GET_ITEM(arguments[1], 0);
    call.count = PyTuple_GET_SIZE(arguments[1]);
    call.fact_count = 0;
    call.device = NULL;
    Py_INCREF(scripts); /* another thread may replace them meanwhile */
    PyObject *results = try_scripts(scripts, &call);
    Py_DECREF(scripts);
    Py_XDECREF(call.device);
    return results;
}

/* connect(current_device, current_stream, view_of) says whether the driver has all that we need. */
static PyObject *connect_to_driver(PyObject *module, PyObject *functions) {
    if (!PyArg_ParseTuple(functions, "OOO", &current_device, &current_stream, &view_of)) return NULL;
    Py_INCREF(functions);
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return PyBool_FromLong(driver
        && (launch_kernel = dlsym(driver, "cuLaunchKernelEx"))
        && (fill = dlsym(driver, "cuMemsetD8Async"))
        && (get_context = dlsym(driver, "cuCtxGetCurrent"))
        && (set_context = dlsym(driver, "cuCtxSetCurrent"))
        && (primary_context = dlsym(driver, "cuDevicePrimaryCtxRetain"))
        && (describe_error = dlsym(driver, "cuGetErrorString")));
}

static PyMethodDef methods[] = {
    {"play", (PyCFunction)play, METH_FASTCALL},
    {"connect", connect_to_driver, METH_VARARGS},
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "player", NULL, -1, methods};

#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))

PyMODINIT_FUNC PyInit_player(void) {
    int has_names = INTERN(shape) && INTERN(stride) && INTERN(dtype) && INTERN(device)
        && INTERN(data_ptr) && INTERN(storage_offset) && INTERN(untyped_storage) && INTERN(nbytes)
        && INTERN(is_neg);
    return has_names ? PyModule_Create(&definition) : NULL;
}
