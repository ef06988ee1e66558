# A tainted pool of servers with dedicated CPUs. Its nodes are replaced one at a time, and never during working hours.
apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: databases
spec:
  locations: [fsn1]
  imageSelector:
    family: debian
    version: "13"
  userDataSecretRef:
    namespace: kube-system
    name: worker-user-data
    key: cloud-init
  labels:
    team: data
  kubelet:
    kubeReserved: {cpu: 200m, memory: 512Mi}
  rollout:
    inPlace: true
  scaleDown:
    # Hetzner bills every started hour, so an unneeded node stays as spare capacity until its hour is nearly over.
    usePaidHour: true
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata:
  name: databases
spec:
  template:
    metadata:
      labels:
        workload: database
    spec:
      nodeClassRef:
        group: karpenter.hetzner.cloud
        kind: HCloudNodeClass
        name: databases
      requirements:
        - key: karpenter.hetzner.cloud/cpu-type
          operator: In
          values: [dedicated]
      taints:
        - key: workload
          value: database
          effect: NoSchedule
      expireAfter: Never
  limits:
    nodes: 6
  disruption:
    consolidationPolicy: WhenEmpty
    consolidateAfter: 30m
    budgets:
      - nodes: "1"
      # Start no disruption on weekdays between 07:00 and 18:00 in Berlin. The reasons leave dead nodes to be repaired.
      - nodes: "0"
        schedule: "0 7 * * mon-fri"
        timeZone: Europe/Berlin
        duration: 11h
        reasons: [Drifted, Underutilized, Empty]
