package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
)

// handoverTime bounds how long a member that is stopping spends handing over what it leads.
const handoverTime = 5 * time.Second

// parseSettings reads Settings, and makes Rack and broker.rack agree.
func (cfg *Config) parseSettings() (settings.Broker, error) {
	parsed, err := settings.ParseBroker(cfg.Settings)
	switch {
	case err != nil:
	case cfg.Rack == "":
		cfg.Rack = parsed.Rack
	case parsed.Rack == "":
		parsed.Rack, parsed.Given["broker.rack"] = cfg.Rack, cfg.Rack
	case parsed.Rack != cfg.Rack:
		err = fault.New(fault.InvalidSetting, "--rack is %q and broker.rack is %q; give only one", cfg.Rack, parsed.Rack)
	}
	return parsed, err
}

// newMember returns what makes this node part of a cluster, or nil for a single node.
func (s *Server) newMember(ctx context.Context, dir string) (*membership.Member, error) {
	cfg := s.cfg
	switch {
	case cfg.Peer == "" && (len(cfg.Cluster) > 0 || cfg.Join != "" || cfg.ReadOnly || cfg.NodeID != 0 && cfg.NodeID != 1):
		return nil, fault.New(fault.InvalidRequest, "--cluster, --join, --read-only and --node-id are for a cluster's member, which needs --peer")
	case cfg.Peer == "":
		return nil, nil
	case cfg.SyncNever:
		return nil, fault.New(fault.PolicyViolation, "a cluster's member cannot run with --sync never: a vote or an entry that it forgot could lose acknowledged writes")
	}
	founders := map[shard.NodeID]string{}
	for id, address := range cfg.Cluster {
		if host, _, err := net.SplitHostPort(address); err != nil || id < 1 || unspecified(host) {
			return nil, fault.New(fault.InvalidRequest, "--cluster has %d=%s, which is not a node from 1 up and a HOST:PORT that others can reach", id, address)
		}
		founders[shard.NodeID(id)] = address
	}
	if _, _, err := net.SplitHostPort(cfg.Join); cfg.Join != "" && err != nil {
		return nil, fault.New(fault.InvalidRequest, "--join is %q, which is not HOST:PORT", cfg.Join)
	}
	member := membership.Config{
		Dir: dir, NodeID: shard.NodeID(cfg.NodeID), Founders: founders, Join: cfg.Join, ReadOnly: cfg.ReadOnly, Rack: cfg.Rack,
		Listen: s.listenForPeers, Log: s.log, GiveUp: ctx.Done(),
	}
	if mutual := s.peerTLS(); mutual != nil {
		member.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return (&tls.Dialer{Config: mutual}).DialContext(ctx, "tcp", address)
		}
	}
	return membership.New(member), nil
}

// listenForPeers returns the address that other nodes dial: this node's entry in
// Config.Cluster, or else Config.Peer, with the advertised host if that has none.
func (s *Server) listenForPeers() (net.Listener, string, error) {
	host, _ := splitAdvertised(s.cfg.Peer)
	if unspecified(host) {
		host, _ = splitAdvertised(s.cfg.Advertise)
	}
	listed := s.cfg.Cluster[s.cfg.NodeID]
	if listed == "" && unspecified(host) {
		return nil, "", fault.New(fault.InvalidRequest, "other nodes cannot dial --peer %s; name this node's host there or in --advertise", s.cfg.Peer)
	}
	socket, err := listen("peers", s.cfg.Peer)
	if err != nil {
		return nil, "", err
	}
	if mutual := s.peerTLS(); mutual != nil {
		socket = tls.NewListener(socket, mutual)
	}
	return socket, cmp.Or(listed, withPortOf(host, socket)), nil
}

func withPortOf(host string, socket net.Listener) string {
	_, port := splitAdvertised(socket.Addr().String())
	return net.JoinHostPort(host, port)
}

// reachableAt returns an address for a socket that other nodes can pass on to their clients.
func (s *Server) reachableAt(configured string, socket net.Listener) string {
	host, _ := splitAdvertised(configured)
	if unspecified(host) {
		host, _ = splitAdvertised(cmp.Or(s.cfg.Advertise, s.member.PeerAddress()))
	}
	return withPortOf(host, socket)
}

// startMember tells the cluster where this node's clients reach it.
func (s *Server) startMember() {
	kafka, http := map[string]string{}, ""
	for _, l := range s.kafkaListeners {
		kafka[l.name] = cmp.Or(l.advertisedAddress(), s.reachableAt(l.address, l.socket))
	}
	if s.httpSocket != nil {
		http = s.reachableAt(s.cfg.HTTP, s.httpSocket)
	}
	s.node.Advertise(kafka)
	s.member.Start(s.node, kafka, http)
	go func() {
		select {
		case err := <-s.member.Failed():
			s.fail(err)
		case <-s.node.Done():
		}
	}()
}

func (s *Server) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handoverTime)
	defer cancel()
	s.member.Leave(ctx)
}

// PeerAddr returns the HOST:PORT at which other nodes reach this one, or "" for a single node.
func (s *Server) PeerAddr() string {
	if s.member == nil {
		return ""
	}
	return s.member.PeerAddress()
}

// ready returns why clients should not be sent to this node, or nil.
func (s *Server) ready() error {
	switch {
	case s.draining.Load():
		return errDraining
	case s.member != nil:
		return cmp.Or(s.member.Ready(), s.broker.CheckCaughtUp(), s.node.CheckAuthFlag())
	}
	return s.node.Ready()
}
