---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.resources.nodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .status.resources.cpu
      name: CPU
      priority: 1
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A NodePool says which nodes may be launched for pending pods, and when they may
          be taken away.
        properties:
          spec:
            description: Which nodes may be launched, and when they may be taken away.
            properties:
              disruption:
                default:
                  budgets:
                  - nodes: 10%
                  consolidateAfter: 0s
                  consolidationPolicy: WhenEmptyOrUnderutilized
                description: When, and how many at a time, nodes may be replaced or removed.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: >-
                      How many nodes may be disrupted at once. The smallest active budget wins; an
                      empty list means no limit.
                    items:
                      description: A cap on the nodes that are disrupted at once.
                      properties:
                        duration:
                          description: >-
                            How long the budget stays active after each hit of the schedule, in hours and
                            minutes.
                          pattern: ^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$
                          type: string
                        nodes:
                          default: 10%
                          description: A number of nodes, or a percentage of the pool, rounded up.
                          pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                          type: string
                        reasons:
                          description: The reasons that the budget applies to. Unset means all.
                          items:
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                            type: string
                          maxItems: 50
                          type: array
                        schedule:
                          description: "When the budget becomes active: five cron fields or a macro such as @daily, after an optional CRON_TZ=. Unset means always."
                          pattern: >-
                            ^((CRON_)?TZ=\S+\s+)?(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4})$
                          type: string
                        timeZone:
                          description: The IANA time zone of the schedule, such as Europe/Berlin. Unset means UTC.
                          maxLength: 64
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set both schedule and duration, or neither
                        rule: has(self.schedule) == has(self.duration)
                    maxItems: 50
                    type: array
                  consolidateAfter:
                    default: 0s
                    description: >-
                      How long a node's pods must have been unchanged before it may be removed to
                      save money, or Never.
                    pattern: ^(([0-9]+[smh])+|Never)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: Which nodes may be removed to save money.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                  x-kubernetes-int-or-string: true
                description: "The most that the pool's nodes may add up to: cpu, memory, ephemeral-storage, pods, nodes or karpenter.hetzner.cloud/monthly-cost. Lowering a limit deletes nothing."
                type: object
              replicas:
                description: "Makes the pool static: it keeps this many nodes and does not grow for pods."
                format: int64
                minimum: 0
                type: integer
              template:
                description: >-
                  The nodes of this pool. Editing anything here replaces the nodes that no longer
                  match.
                properties:
                  metadata:
                    description: Labels and annotations for every NodeClaim and Node.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Node annotations.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                          type: string
                        description: Node labels. kubernetes.io/hostname and the domain karpenter.sh are reserved.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: kubernetes.io/hostname and karpenter.sh/nodepool are set for you
                          rule: "!('kubernetes.io/hostname' in self) && !('karpenter.sh/nodepool' in self)"
                    type: object
                  spec:
                    description: How nodes are made.
                    properties:
                      expireAfter:
                        default: 720h
                        description: The age at which the node is replaced, such as 720h, or Never.
                        pattern: ^(([0-9]+[smh])+|Never)$
                        type: string
                      nodeClassRef:
                        description: The HCloudNodeClass that says how servers are built.
                        properties:
                          group:
                            description: >-
                              karpenter.hetzner.cloud. Objects that name another group are left to their own
                              provider.
                            pattern: ^[^/]+$
                            type: string
                          kind:
                            description: HCloudNodeClass.
                            minLength: 1
                            type: string
                          name:
                            description: The name of the class.
                            minLength: 1
                            type: string
                        required:
                        - group
                        - kind
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: nodeClassRef.group is immutable
                          rule: self.group == oldSelf.group
                        - message: nodeClassRef.kind is immutable
                          rule: self.kind == oldSelf.kind
                      requirements:
                        description: >-
                          Conditions on the node's labels, all of which must hold. An empty list allows
                          every server type.
                        items:
                          description: A condition on a node label.
                          properties:
                            key:
                              description: >-
                                The label, such as node.kubernetes.io/instance-type or
                                karpenter.hetzner.cloud/server-family.
                              maxLength: 316
                              pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                              type: string
                              x-kubernetes-validations:
                              - message: kubernetes.io/hostname cannot be required
                                rule: self != 'kubernetes.io/hostname'
                              - message: the domain karpenter.sh is reserved, except for karpenter.sh/capacity-type
                                rule: "!self.contains('karpenter.sh/') || self in ['karpenter.sh/capacity-type', 'karpenter.sh/nodepool']"
                            minValues:
                              description: A NodeClaim must be able to choose among at least this many values of the label.
                              format: int32
                              maximum: 50
                              minimum: 1
                              type: integer
                            operator:
                              description: How the label relates to the values.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                              type: string
                            values:
                              description: The values to compare the label with.
                              items:
                                maxLength: 63
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: operator In needs at least one value
                            rule: self.operator != 'In' || (has(self.values) && size(self.values) > 0)
                          - message: operators Gt, Lt, Gte and Lte need exactly one whole number
                            rule: "!(self.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]+$'))"
                          - message: minValues cannot exceed the number of values
                            rule: >-
                              self.operator != 'In' || !has(self.minValues) || !has(self.values) ||
                              size(self.values) >= self.minValues
                        maxItems: 100
                        type: array
                      startupTaints:
                        description: >-
                          Taints that a DaemonSet removes once the node is set up. Pods need not tolerate
                          them.
                        items:
                          description: Keeps pods that do not tolerate it off a node.
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate the taint.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The key that a toleration names.
                              maxLength: 316
                              minLength: 1
                              pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                              type: string
                            timeAdded:
                              description: When a NoExecute taint was added. Kubernetes sets it.
                              type: string
                            value:
                              description: The value that a toleration names.
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      taints:
                        description: Taints that the node keeps.
                        items:
                          description: Keeps pods that do not tolerate it off a node.
                          properties:
                            effect:
                              description: What happens to pods that do not tolerate the taint.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The key that a toleration names.
                              maxLength: 316
                              minLength: 1
                              pattern: ^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                              type: string
                            timeAdded:
                              description: When a NoExecute taint was added. Kubernetes sets it.
                              type: string
                            value:
                              description: The value that a toleration names.
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                      terminationGracePeriod:
                        description: >-
                          The longest that a drain may take. After it, pods are deleted whatever protects
                          them. Unset means no limit.
                        pattern: ^([0-9]+[smh])+$
                        type: string
                    required:
                    - nodeClassRef
                    - requirements
                    type: object
                required:
                - spec
                type: object
              weight:
                description: >-
                  Pools with a higher weight are tried first. Among equal weights the lower price
                  wins.
                format: int32
                maximum: 100
                minimum: 1
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: replicas cannot be added or removed; create another NodePool
              rule: has(self.replicas) == has(oldSelf.replicas)
            - message: a pool with replicas takes no weight
              rule: "!has(self.replicas) || !has(self.weight)"
            - message: a pool with replicas takes no limit other than nodes
              rule: "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)"
          status:
            default:
              observedGeneration: -1
            description: The pool's size and health.
            properties:
              conditions:
                description: >-
                  ValidationSucceeded and NodeClassReady make up Ready. RolloutHalted says why
                  replacements stopped.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              nodeClassObservedGeneration:
                description: The generation of the class that the conditions describe.
                format: int64
                type: integer
              nodes:
                default: 0
                description: The number of nodes, without those being deleted.
                format: int64
                type: integer
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              resources:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                  x-kubernetes-int-or-string: true
                description: The summed capacity of the pool's nodes, without those being deleted.
                type: object
            type: object
        required:
        - spec
        title: NodePool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
