"""Acting with an exported policy. This file needs only onnxruntime and numpy."""

import json

import numpy as np
import onnxruntime


class OnnxController:
    def __init__(self, path, seed=None):
        self.rng = np.random.default_rng(seed)
        self.session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["seqrl"])
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.reset()

    def reset(self):
        self.inputs = {
            name: np.full([1, *port["shape"]], port["initial"], port["dtype"])
            for name, port in self.about["inputs"].items()
        }

    def act(self, observation, **others):
        """The action, and the names of observations that are outside the training data.

        `observation` is a dict by name or a vector. `others` are further inputs, such as reward;
        those that this policy does not read are skipped.
        """
        columns = self.about["observation"]
        if isinstance(observation, dict):
            row = {name.casefold(): value for name, value in observation.items()}
            observation = [self._number(x, row[x["name"].casefold()]) for x in columns]
        if "noise" in self.inputs:
            others.setdefault("noise", self.rng.standard_normal(self.inputs["noise"].size, "f4"))
        for name, value in {"observation": observation, **others}.items():
            if name in self.inputs:
                self.inputs[name][0] = value
        results = dict(zip(self.outputs, self.session.run(None, self.inputs), strict=True))
        for name in self.about["state"]:
            self.inputs[name] = results["next_" + name]
        if "previous_action" in self.inputs:
            self.inputs["previous_action"][:] = results["action"]
        flags = zip(columns, results["out_of_range"][0], strict=True)
        return results["action"][0], [column["name"] for column, outside in flags if outside]

    @staticmethod
    def _number(column, value):
        return column["labels"].index(value) if "labels" in column else value
