# Turns the stock attach/detach controller off. The flag adds to kubeadm's own --controllers.
- op: add
  path: /spec/containers/0/command/-
  value: --controllers=-persistentvolume-attach-detach-controller
