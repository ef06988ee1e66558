apiVersion: v2
name: zimmerer
description: A Karpenter-style node provisioner for Kubernetes on Hetzner Cloud
type: application
version: 0.2.1
appVersion: "0.2.1"
keywords: [kubernetes, hetzner, autoscaler, karpenter]
