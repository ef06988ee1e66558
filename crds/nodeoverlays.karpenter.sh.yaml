---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    karpenter.hetzner.cloud/installed-by: zimmerer
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeOverlay
    plural: nodeoverlays
    shortNames:
    - overlays
    singular: nodeoverlay
  scope: Cluster
  versions:
  - additionalPrinterColumns:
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
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A NodeOverlay changes the price or the capacity that nodes are planned with. It
          changes no server.
        properties:
          spec:
            description: What the planner is to assume of some server types.
            properties:
              capacity:
                additionalProperties:
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]{1,3})?$
                  x-kubernetes-int-or-string: true
                description: The extended resources and huge pages that such nodes will have.
                type: object
              price:
                description: The hourly price to plan with, such as "0.02".
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              priceAdjustment:
                description: A change to the hourly price, with its sign, such as "+0.01" or "-15%".
                pattern: ^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$
                type: string
              requirements:
                description: >-
                  All must hold for the labels of a server type in a location, together with
                  those of a pool.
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
              weight:
                description: Where several overlays match, the one with the highest weight counts.
                format: int32
                maximum: 10000
                minimum: 1
                type: integer
            required:
            - requirements
            type: object
            x-kubernetes-validations:
            - message: set either price or priceAdjustment
              rule: "!has(self.price) || !has(self.priceAdjustment)"
            - message: operator NotIn needs at least one value
              rule: >-
                self.requirements.all(it, it.operator != 'NotIn' || (has(it.values) &&
                size(it.values) > 0))
            - message: >-
                capacity cannot set cpu, memory, ephemeral-storage or pods; use the class's
                kubelet settings
              rule: "!has(self.capacity) || ['cpu', 'memory', 'ephemeral-storage', 'pods'].all(it, !(it in self.capacity))"
          status:
            description: Whether the overlay is in force.
            properties:
              conditions:
                description: ValidationSucceeded makes up Ready.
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
            type: object
        required:
        - spec
        title: NodeOverlay
        type: object
    served: true
    storage: true
    subresources:
      status: {}
