"""Models and tensors on the host: inspection, inputs, reference outputs, rules, cutting."""
