{{- define "zimmerer.name" -}}
{{ ternary .Release.Name (printf "%s-zimmerer" .Release.Name) (contains "zimmerer" .Release.Name) | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "zimmerer.serviceAccountName" -}}
{{ .Values.serviceAccount.name | default (include "zimmerer.name" .) }}
{{- end }}

{{- define "zimmerer.selectorLabels" -}}
app.kubernetes.io/name: zimmerer
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "zimmerer.labels" -}}
{{ include "zimmerer.selectorLabels" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. It ends with the labels, so that more can follow. */}}
{{- define "zimmerer.metadata" -}}
name: {{ include "zimmerer.name" . | quote }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "zimmerer.labels" . | nindent 2 }}
{{- end }}

{{/* A value as it was typed. Helm reads 20260101 as a number, and would print it as 2.0260101e+07. */}}
{{- define "zimmerer.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end }}
{{- end }}

{{- define "zimmerer.textMap" -}}
{{- range $key, $value := . }}
{{ quote $key }}: {{ include "zimmerer.text" $value | quote }}
{{- end }}
{{- end }}

{{- define "zimmerer.image" -}}
{{- $repository := required "set image.repository to where you pushed the image; docs/install.md says how to build it" .Values.image.repository }}
{{- if .Values.image.digest }}
{{- printf "%s@%s" $repository .Values.image.digest }}
{{- else }}
{{- printf "%s:%s" $repository (include "zimmerer.text" .Values.image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{- define "zimmerer.env" -}}
{{- $clusterName := include "zimmerer.text" .Values.clusterName | required "set clusterName to a name that no other cluster in the Hetzner project has" }}
{{- $fixed := dict
  "CLUSTER_NAME" "set clusterName"
  "API_SERVER_URL" "set apiServerURL"
  "HCLOUD_TOKEN" "put the token into a Secret and set token.secretName"
  "HCLOUD_TOKEN_FILE" "set token.secretName"
  "LEADER_ELECTION_NAME" "set leaseName"
  "LEADER_ELECTION_NAMESPACE" "the Lease is in the release's namespace"
  "DISABLE_LEADER_ELECTION" "even a single replica overlaps with its successor during an upgrade"
  "METRICS_PORT" "the port is 8080"
  "HEALTH_PROBE_PORT" "the port is 8081"
}}
{{- $env := dict
  "CLUSTER_NAME" $clusterName
  "HCLOUD_TOKEN_FILE" "/var/run/secrets/hcloud/token"
  "LEADER_ELECTION_NAME" .Values.leaseName
  "LEADER_ELECTION_NAMESPACE" .Release.Namespace
}}
{{- with .Values.apiServerURL }}{{ $_ := set $env "API_SERVER_URL" . }}{{ end }}
{{- with .Values.schedulerConfig }}{{ $_ := set $env "SCHEDULER_CONFIG" . }}{{ end }}
{{- if .Values.approveKubeletCertificates }}{{ $_ := set $env "APPROVE_KUBELET_CERTIFICATES" "true" }}{{ end }}
{{- range $name, $value := .Values.settings }}
  {{- with get $fixed $name }}{{ fail (printf "remove settings.%s: %s" $name .) }}{{ end }}
  {{- $_ := set $env $name $value }}
{{- end }}
{{- range .Values.extraEnv }}
  {{- if hasKey $fixed .name }}{{ fail (printf "remove %s from extraEnv: %s" .name (get $fixed .name)) }}{{ end }}
{{- end }}
{{- range $name, $value := $env }}
- name: {{ quote $name }}
  {{- /* The kubelet would expand $(NAME). */}}
  value: {{ include "zimmerer.text" $value | replace "$" "$$" | quote }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The user's affinity, limited to nodes that zimmerer does not manage. Any one term may match, so each gets the limit. */}}
{{- define "zimmerer.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $unmanaged := dict "key" "karpenter.sh/nodepool" "operator" "DoesNotExist" }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
{{- $terms := dig $required "nodeSelectorTerms" list $nodeAffinity | default (list dict) }}
{{- range $term := $terms }}
  {{- $_ := set $term "matchExpressions" (append ($term.matchExpressions | default list) $unmanaged) }}
{{- end }}
{{- $_ := set $affinity "nodeAffinity" (set $nodeAffinity $required (dict "nodeSelectorTerms" $terms)) }}
{{- toYaml $affinity }}
{{- if not (hasKey $affinity "podAntiAffinity") }}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "zimmerer.selectorLabels" . | nindent 12 }}
{{- end }}
{{- end }}

{{/* A Role and its binding, from a list of the root context, the purpose, the namespace and the rules. */}}
{{- define "zimmerer.role" -}}
{{- $root := index . 0 }}
{{- $name := printf "%s-%s" (include "zimmerer.name" $root) (index . 1) }}
{{- $metadata := dict "name" $name "namespace" (index . 2) "labels" (include "zimmerer.labels" $root | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- index . 3 | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $name }}}
subjects:
  - {{ include "zimmerer.subject" $root }}
{{- end }}

{{- define "zimmerer.subject" -}}
{kind: ServiceAccount, name: {{ include "zimmerer.serviceAccountName" . | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
