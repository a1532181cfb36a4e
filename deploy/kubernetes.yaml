# Three nodes. It needs Kubernetes 1.28 or later, and the image of deploy/Dockerfile under the name below.
# There are no logins, so the NetworkPolicy admits only pods of the same namespace.
apiVersion: v1
kind: Service
metadata:
  name: oncelog-nodes
spec:
  clusterIP: None
  # A node is ready only once it has found a majority, which it does by these names.
  publishNotReadyAddresses: true
  selector: {app: oncelog}
  ports:
    - {name: kafka, port: 9092}
    - {name: peer, port: 9093}
---
# Clients start here: oncelog:9092 and http://oncelog:9080.
apiVersion: v1
kind: Service
metadata:
  name: oncelog
spec:
  selector: {app: oncelog}
  ports:
    - {name: kafka, port: 9092}
    - {name: http, port: 9080}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: oncelog
spec:
  podSelector:
    matchLabels: {app: oncelog}
  ingress:
    - from: [{podSelector: {}}]
      ports: [{port: 9092}, {port: 9080}]
    - from: [{podSelector: {matchLabels: {app: oncelog}}}]
      ports: [{port: 9093}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: oncelog
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: oncelog}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: oncelog
spec:
  serviceName: oncelog-nodes
  replicas: 3
  ordinals: {start: 1} # A pod's number is its node ID.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: oncelog}
  template:
    metadata:
      labels: {app: oncelog}
    spec:
      enableServiceLinks: false # They would set ONCELOG_* variables.
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: oncelog}
      containers:
        - name: oncelog
          image: oncelog:local
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: ONCELOG_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - {name: DOMAIN, value: oncelog-nodes.$(NAMESPACE).svc}
            - {name: ONCELOG_ADVERTISE, value: oncelog-$(ONCELOG_NODE_ID).$(DOMAIN)}
            - {name: ONCELOG_PEER, value: "0.0.0.0:9093"} # A pod's own name may not resolve yet.
            # The names that HTTP answers to, beside the advertised one. Add those of an Ingress.
            - {name: SERVICE_HOSTS, value: "oncelog oncelog.$(NAMESPACE) oncelog.$(NAMESPACE).svc oncelog.$(NAMESPACE).svc.cluster.local"}
            - {name: ONCELOG_ALLOW_HOST, value: "$(SERVICE_HOSTS) oncelog-$(ONCELOG_NODE_ID).oncelog-nodes $(ONCELOG_ADVERTISE).cluster.local"}
            - {name: ONCELOG_CLUSTER, value: "1=oncelog-1.$(DOMAIN):9093,2=oncelog-2.$(DOMAIN):9093,3=oncelog-3.$(DOMAIN):9093"}
            - {name: ONCELOG_DATA, value: /data/oncelog} # The volume's root has lost+found.
            - {name: ONCELOG_INSECURE, value: "true"}
            - {name: ONCELOG_LOG_FORMAT, value: json}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peer, containerPort: 9093}
            - {name: http, containerPort: 9080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
