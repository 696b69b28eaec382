version: 1
boards:
  # Comments are the user's too.
  orin-sim:
    address: sim://jetson-orin
    labels: {rack: b, jetpack: 5.10}
  rb5-1:
    address: adb://8a3f12c4
    via: ssh://lab-pc
    sudo: true
    setup: /data/snpe/env.sh
    python: /usr/bin/python3.8
    env: {ADSP_LIBRARY_PATH: /data/snpe/dsp}
    hooks: {before: [pdu, "on", "3"], after: [pdu, "off", "3"]}
    sensors:
      - {name: npu.load, path: /sys/kernel/npu/load, quantity: load, device: npu, scale: 0.01}
  launchpad:
    address: serial://CL850001?target=f28p55
