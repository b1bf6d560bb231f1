from inbounds.diagnose.probe.names import Names
from inbounds.diagnose.probe.observer import Observer
from inbounds.diagnose.probe.tensors import tensors_in
from tests.diagnose.toy.messages import Counted, InfinityReturned


class ResultObserver(Observer):
    calls = 0
    pointers = 0

    def around_call(self, call, proceed):
        self.calls += 1
        result = proceed(call)
        for tensor in tensors_in(result):
            if tensor.isinf().any():
                names = Names()
                described = names.describe(tensor, "the call's result")
                self.context.emit(InfinityReturned(described, names.describe_call(call)))
        return result

    def pointer_taken(self, tensor):
        self.pointers += 1
        return tensor

    def run_ending(self):
        self.context.emit(Counted(self.calls, self.pointers))
