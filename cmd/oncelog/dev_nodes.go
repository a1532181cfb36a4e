package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"time"

	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/datadir"
	"github.com/oncelog/oncelog/server"
)

const (
	devNodesMax = 9
	// devPeerOffset puts the peer ports a little above the Kafka ones: 9192 for 9092.
	devPeerOffset = 100
	devStartTime  = time.Minute
)

// start returns the nodes that it started, even with an error.
func (o *devOptions) start(ctx context.Context, dir string) (nodes []*server.Server, err error) {
	if kept := devNodesIn(dir); kept > o.nodes || kept == 1 && o.nodes > 1 {
		return nil, fmt.Errorf("%s was made with --nodes %d; give that again, or another --data", dir, kept)
	}
	if o.nodes == 1 {
		srv, err := server.Open(dir, o.Config)
		if err != nil {
			return nil, err
		}
		return []*server.Server{srv}, nil
	}
	peers, err := o.peerAddresses()
	if err != nil {
		return nil, err
	}
	for i := range o.nodes {
		cfg := o.Config
		cfg.NodeID, cfg.Cluster, cfg.Logger = int32(i+1), peers, o.Logger.With("node", i+1)
		cfg.Kafka, cfg.HTTP, cfg.Peer = portsAfter(o.Kafka, i), portsAfter(o.HTTP, i), peers[cfg.NodeID]
		srv, err := server.Open(devNodeDir(dir, i+1), cfg)
		if err != nil {
			return nodes, fmt.Errorf("node %d: %w", i+1, err)
		}
		nodes = append(nodes, srv)
	}
	ctx, cancel := context.WithTimeout(ctx, devStartTime)
	defer cancel()
	for _, srv := range nodes {
		if err := srv.WaitReady(ctx); err != nil {
			return nodes, err
		}
	}
	return nodes, nil
}

func devNodeDir(dir string, node int) string { return filepath.Join(dir, fmt.Sprint("node", node)) }

// devNodesIn returns how many nodes an earlier run kept in dir.
func devNodesIn(dir string) (nodes int) {
	used := func(dir string) bool {
		_, found, _ := datadir.Read(vfs.OS(), dir) // Opening it will say what is wrong.
		return found
	}
	if used(dir) {
		return 1
	}
	for used(devNodeDir(dir, nodes+1)) {
		nodes++
	}
	if nodes == 1 { // A first start failed at the second node.
		return 0
	}
	return nodes
}

// peerAddresses picks the peer ports before any node starts, since each must know them all.
func (o *devOptions) peerAddresses() (map[int32]string, error) {
	_, port, _ := net.SplitHostPort(o.Kafka)
	peers := map[int32]string{}
	for i := range o.nodes {
		probe, err := net.Listen("tcp", portsAfter(net.JoinHostPort("127.0.0.1", port), devPeerOffset+i))
		if err != nil {
			return nil, fmt.Errorf("the peer port of node %d: %w", i+1, err)
		}
		defer probe.Close()
		peers[int32(i+1)] = probe.Addr().String()
	}
	return peers, nil
}

// portsAfter moves an address's port on by n. Port 0, or an address with none, stays as it is.
func portsAfter(address string, n int) string {
	host, port, _ := net.SplitHostPort(address)
	if number, err := strconv.Atoi(port); err == nil && number > 0 {
		return net.JoinHostPort(host, strconv.Itoa(number+n))
	}
	return address
}

func stopTogether(nodes []*server.Server) (err error) {
	closed := make(chan error)
	for _, srv := range nodes {
		go func() { closed <- srv.Close() }()
	}
	for range nodes {
		err = errors.Join(err, <-closed)
	}
	return err
}
