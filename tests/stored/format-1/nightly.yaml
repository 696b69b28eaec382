version: 1
name: nightly
models:
  - pooled.onnx
  - path: overflow.onnx
    gates: {max_latency: 1s}
boards: [rack=b]
devices: [dla0, dsp]
precisions: [fp16]
iterations: 30
gates: {require: any}
