# /etc/temporal/server.yaml: one process on PostgreSQL. Only the frontend leaves loopback, and it wants a certificate.
log: {stdout: true, level: warn}

persistence:
  defaultStore: state
  visibilityStore: visibility
  numHistoryShards: 64  # Fixed at the first start.
  datastores:
    state:
      sql: &postgres
        pluginName: postgres12
        connectProtocol: tcp
        connectAddr: 127.0.0.1:5432
        databaseName: temporal
        user: temporal
        password: CHANGE-ME
        maxConns: 10
    visibility:
      sql:
        <<: *postgres
        databaseName: temporal_visibility

global:
  membership: {broadcastAddress: 127.0.0.1}
  tls:
    frontend:
      server:
        certFile: /etc/temporal/server.pem
        keyFile: /etc/temporal/server.key
        requireClientAuth: true
        clientCaFiles: [/etc/temporal/ca.pem]
    # The server's own worker, which runs schedules, is a client of the frontend too.
    systemWorker:
      certFile: /etc/temporal/client.pem
      keyFile: /etc/temporal/client.key
      client:
        serverName: temporal.lab.example
        rootCaFiles: [/etc/temporal/ca.pem]

services:
  frontend: {rpc: {grpcPort: 7233, membershipPort: 6933, bindOnIP: 0.0.0.0}}
  history: {rpc: {grpcPort: 7234, membershipPort: 6934, bindOnLocalHost: true}}
  matching: {rpc: {grpcPort: 7235, membershipPort: 6935, bindOnLocalHost: true}}
  worker: {rpc: {grpcPort: 7239, membershipPort: 6939, bindOnLocalHost: true}}

clusterMetadata:
  currentClusterName: lab
  masterClusterName: lab
  failoverVersionIncrement: 10
  clusterInformation:
    lab: {enabled: true, initialFailoverVersion: 1, rpcName: frontend, rpcAddress: "127.0.0.1:7233"}
