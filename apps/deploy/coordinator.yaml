# A standing coordinator that starts its runs' workers in its own namespace. Set `image`, and then:
#
#   kubectl apply -f apps/deploy/coordinator.yaml
#   kubectl exec troupe-0 -- cat /state/cluster.key > cluster.key
#   kubectl port-forward service/troupe 7470
#
# For workers in another namespace, put this Role there too, and bind it to this ServiceAccount.
apiVersion: v1
kind: ServiceAccount
metadata: {name: troupe}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: troupe}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [list, get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, get, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # It cannot get a Secret itself, but the pods of a Job can mount any in their namespace. So whoever
  # has the cluster key can read those; keep other Secrets in other namespaces.
  - {apiGroups: [""], resources: [secrets, services], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: troupe}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: troupe}
subjects: [{kind: ServiceAccount, name: troupe}]
---
apiVersion: v1
kind: Service
metadata: {name: troupe}
spec:
  selector: {app: troupe}
  ports: [{name: cluster, port: 7470}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: troupe}
spec:
  serviceName: troupe
  replicas: 1
  selector: {matchLabels: {app: troupe}}
  template:
    metadata: {labels: {app: troupe}}
    spec:
      serviceAccountName: troupe
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: coordinator
          image: troupe
          command: [troupe, coordinator, --dir=/state, "--listen=0.0.0.0:7470"]
          # The Service's bare name would resolve only in this namespace.
          args: ["--advertise=troupe.$(NAMESPACE).svc"]
          env:
            - {name: HOME, value: /state}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports: [{containerPort: 7470}]
          resources: {requests: {cpu: 250m, memory: 512Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: state, mountPath: /state}]
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
