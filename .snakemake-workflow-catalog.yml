usage:
  mandatory-flags:
    desc: None. Without a config, the demo runs.
    flags:
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
