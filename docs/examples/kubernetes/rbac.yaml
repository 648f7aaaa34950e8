apiVersion: v1
kind: ServiceAccount
metadata:
  name: certificates
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: certificates
rules:
  # The controller's own work.
  - apiGroups: [example.com]
    resources: [certificates]
    verbs: [list, watch]
  - apiGroups: [example.com]
    resources: [certificates/status]
    verbs: [patch]

  # policies_from: the policies, and the copy of the last good ones.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [certificates-policies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [certificates-policies-last-good]
    verbs: [get, update]

  # save_every: one ConfigMap for each shard, and a copy of any that cannot be read.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - certificates-state-0
      - certificates-state-0-unreadable
      - certificates-state-1
      - certificates-state-1-unreadable
    verbs: [get, update]

  # Both of those. RBAC cannot limit create to names.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]

  # leases: one for each shard, and one with a random name for each replica.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: certificates
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: certificates }
subjects:
  - { kind: ServiceAccount, name: certificates }
