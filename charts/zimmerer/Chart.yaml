apiVersion: v2
name: zimmerer
description: A Karpenter-style node provisioner for Kubernetes on Hetzner Cloud
type: application
version: 0.5.0
appVersion: "0.5.0"
keywords: [kubernetes, hetzner, autoscaler, karpenter]
