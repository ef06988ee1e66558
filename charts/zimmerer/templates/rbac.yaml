{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "zimmerer.name" . | quote }}
  labels:
    {{- include "zimmerer.labels" . | nindent 4 }}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list, watch, patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims/status, nodepools/status, nodeoverlays/status], verbs: [patch]}
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
  # Some API servers require this before a NodeClaim may name its pool as an owner with blockOwnerDeletion.
  - {apiGroups: [karpenter.sh], resources: [nodepools/finalizers], verbs: [update]}
  - {apiGroups: [karpenter.hetzner.cloud], resources: [hcloudnodeclasses], verbs: [get, list, watch, patch]}
  - {apiGroups: [karpenter.hetzner.cloud], resources: [hcloudnodeclasses/status], verbs: [patch]}
  # zimmerer must tell a deleted NodeClaim from a deleted CRD, because deleting a CRD must not delete servers.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - capacitybuffers.autoscaling.x-k8s.io
      - hcloudnodeclasses.karpenter.hetzner.cloud
      - nodeclaims.karpenter.sh
      - nodeoverlays.karpenter.sh
      - nodepools.karpenter.sh
    verbs: [get]
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  # Pods are deleted only when a node's terminationGracePeriod runs out.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  # zimmerer nominates a pod to the node that was launched for it.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [daemonsets, deployments], verbs: [list, watch]}
  # CapacityBuffers refer to these, and the default topology spread follows from their selectors.
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [podtemplates, services], verbs: [list, watch]}
  {{- if ne (toString .Values.rbac.restartDeployments) "false" }}
  # zimmerer restarts a Deployment to move its only Ready pod without a gap.
  - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
  {{- end }}
  {{- if .Values.approveKubeletCertificates }}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [patch]}
  - {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [approve]}
  {{- end }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses, volumeattachments], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "zimmerer.name" . | quote }}
  labels:
    {{- include "zimmerer.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "zimmerer.name" . | quote }}}
subjects:
  - {{ include "zimmerer.subject" . }}

{{- /* RBAC cannot limit the verb create to one name. */}}
{{- include "zimmerer.role" (list . "lease" .Release.Namespace (printf `
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [%q], verbs: [get, update]}
` (include "zimmerer.text" .Values.leaseName))) }}

{{- /* This Lease reveals a cluster-autoscaler that runs outside the cluster. */}}
{{- include "zimmerer.role" (list . "rivals" "kube-system" `
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cluster-autoscaler], verbs: [get]}
`) }}

{{- if ne (toString .Values.rbac.history) "false" }}
{{- include "zimmerer.role" (list . "history" "kube-system" `
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [zimmerer-history], verbs: [get, update]}
`) }}
{{- end }}

{{- $named := .Values.rbac.secretNamespaces }}
{{- range ternary $named (list .Release.Namespace) (kindIs "slice" $named) | uniq }}
{{- include "zimmerer.role" (list $ "secrets" (include "zimmerer.text" .) `
- {apiGroups: [""], resources: [secrets], verbs: [get]}
`) }}
{{- end }}

{{- if .Values.rbac.joinTokens }}
{{- /* An older k0s worker starts only if the cluster has the ConfigMap of its version. */}}
{{- $configMaps := list "kube-root-ca.crt" }}
{{- range untilStep 28 38 1 }}{{ $configMaps = append $configMaps (printf "worker-config-default-1.%d" .) }}{{ end }}
{{- include "zimmerer.role" (list . "joins" "kube-system" (printf `
- {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [%s], verbs: [get]}
` (join ", " $configMaps))) }}
{{- include "zimmerer.role" (list . "joins" "kube-public" `
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
`) }}
{{- include "zimmerer.role" (list . "joins" "default" `
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
`) }}
{{- end }}
{{- end }}
