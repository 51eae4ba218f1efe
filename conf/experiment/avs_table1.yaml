# @package _global_
# AVS Table 1. AuHallQA's clips are not on the Hub: put them in <cache_dir>/auhallqa.

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      benchmark: auhallqa,mmau_test,mmau
      model: gemma,qwen2_audio
      method: none,vs,avs

report:
  title: AVS Table 1
  columns: {auhallqa: [accuracy, precision, recall, f1]}
  divisions: [adversarial, popular, random]
  published:
    - where: {benchmark.name: auhallqa, model.name: gemma, method.name: none}
      metrics: {
        adversarial/accuracy: 0.476, adversarial/precision: 0.498, adversarial/recall: 0.472, adversarial/f1: 0.485,
        popular/accuracy: 0.486, popular/precision: 0.504, popular/recall: 0.467, popular/f1: 0.485,
        random/accuracy: 0.694, random/precision: 0.703, random/recall: 0.672, random/f1: 0.687,
        accuracy: 0.550, precision: 0.566, recall: 0.534, f1: 0.550,
      }
    - where: {benchmark.name: auhallqa, model.name: gemma, method.name: vs}
      metrics: {
        adversarial/accuracy: 0.485, adversarial/precision: 0.506, adversarial/recall: 0.586, adversarial/f1: 0.543,
        popular/accuracy: 0.510, popular/precision: 0.525, popular/recall: 0.582, popular/f1: 0.552,
        random/accuracy: 0.695, random/precision: 0.667, random/recall: 0.781, random/f1: 0.719,
        accuracy: 0.562, precision: 0.565, recall: 0.646, f1: 0.603,
      }
    - where: {benchmark.name: auhallqa, model.name: gemma, method.name: avs}
      metrics: {
        adversarial/accuracy: 0.489, adversarial/precision: 0.508, adversarial/recall: 0.631, adversarial/f1: 0.563,
        popular/accuracy: 0.515, popular/precision: 0.527, popular/recall: 0.628, popular/f1: 0.573,
        random/accuracy: 0.693, random/precision: 0.654, random/recall: 0.819, random/f1: 0.727,
        accuracy: 0.564, precision: 0.562, recall: 0.690, f1: 0.619,
      }
    - where: {benchmark.name: auhallqa, model.name: qwen2_audio, method.name: none}
      metrics: {
        adversarial/accuracy: 0.452, adversarial/precision: 0.478, adversarial/recall: 0.553, adversarial/f1: 0.513,
        popular/accuracy: 0.515, popular/precision: 0.531, popular/recall: 0.552, popular/f1: 0.541,
        random/accuracy: 0.686, random/precision: 0.630, random/recall: 0.899, random/f1: 0.741,
        accuracy: 0.550, precision: 0.551, recall: 0.662, f1: 0.602,
      }
    - where: {benchmark.name: auhallqa, model.name: qwen2_audio, method.name: vs}
      metrics: {
        adversarial/accuracy: 0.475, adversarial/precision: 0.497, adversarial/recall: 0.548, adversarial/f1: 0.522,
        popular/accuracy: 0.541, popular/precision: 0.559, popular/recall: 0.546, popular/f1: 0.552,
        random/accuracy: 0.757, random/precision: 0.692, random/recall: 0.930, random/f1: 0.793,
        accuracy: 0.590, precision: 0.588, recall: 0.669, f1: 0.626,
      }
    - where: {benchmark.name: auhallqa, model.name: qwen2_audio, method.name: avs}
      metrics: {
        adversarial/accuracy: 0.481, adversarial/precision: 0.503, adversarial/recall: 0.548, adversarial/f1: 0.524,
        popular/accuracy: 0.547, popular/precision: 0.566, popular/recall: 0.546, popular/f1: 0.555,
        random/accuracy: 0.773, random/precision: 0.706, random/recall: 0.937, random/f1: 0.805,
        accuracy: 0.599, precision: 0.597, recall: 0.671, f1: 0.632,
      }
    - where: {benchmark.name: mmau_test, model.name: gemma, method.name: none}
      metrics: {accuracy: 0.638}
    - where: {benchmark.name: mmau_test, model.name: gemma, method.name: vs}
      metrics: {accuracy: 0.642}
    - where: {benchmark.name: mmau_test, model.name: gemma, method.name: avs}
      metrics: {accuracy: 0.641}
    - where: {benchmark.name: mmau_test, model.name: qwen2_audio, method.name: none}
      metrics: {accuracy: 0.548}
    - where: {benchmark.name: mmau_test, model.name: qwen2_audio, method.name: vs}
      metrics: {accuracy: 0.584}
    - where: {benchmark.name: mmau_test, model.name: qwen2_audio, method.name: avs}
      metrics: {accuracy: 0.592}
    - where: {benchmark.name: mmau, model.name: gemma, method.name: none}
      metrics: {accuracy: 0.661}
    - where: {benchmark.name: mmau, model.name: gemma, method.name: vs}
      metrics: {accuracy: 0.666}
    - where: {benchmark.name: mmau, model.name: gemma, method.name: avs}
      metrics: {accuracy: 0.664}
    - where: {benchmark.name: mmau, model.name: qwen2_audio, method.name: none}
      metrics: {accuracy: 0.564}
    - where: {benchmark.name: mmau, model.name: qwen2_audio, method.name: vs}
      metrics: {accuracy: 0.606}
    - where: {benchmark.name: mmau, model.name: qwen2_audio, method.name: avs}
      metrics: {accuracy: 0.614}
