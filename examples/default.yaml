# A class that uses your own user data, and a pool for it. To have zimmerer generate the user data, start from the
# example for your distribution instead.
apiVersion: v1
kind: Secret
metadata:
  name: worker-user-data
  namespace: kube-system
stringData:
  # The kubelet must register under the server's name and run with --cloud-provider=external. It should also register
  # with the taint karpenter.sh/unregistered:NoExecute, which keeps pods off until the Node has its labels and taints.
  cloud-init: |
    #cloud-config
    runcmd:
      - echo "install a kubelet and join the cluster here"
---
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: default
spec:
  locations: [fsn1, nbg1, hel1]
  imageSelector:
    family: ubuntu
    version: "24.04"
  # networkSelectorTerms: [{name: my-network}]
  # firewallSelectorTerms: [{name: my-firewall}]
  # sshKeySelectorTerms: [{name: my-key}]
  userDataSecretRef:
    namespace: kube-system
    name: worker-user-data
    key: cloud-init
  scaleDown:
    # Hetzner bills every started hour, so an unneeded node stays as spare capacity until its hour is nearly over.
    usePaidHour: true
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: default
spec:
  template:
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: default
      requirements:
        # Without this requirement, you get Arm servers whenever they are the cheapest.
        - key: kubernetes.io/arch
          operator: In
          values: [amd64]
  limits:
    cpu: 64
  disruption:
    consolidateAfter: 5m
