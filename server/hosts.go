package server

import (
	"net/netip"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// hostName returns the host of a HOST or HOST:PORT in its one spelling.
func hostName(hostPort string) string {
	host, _ := splitAdvertised(hostPort)
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// knownHosts returns the names that the configuration gives this node.
func knownHosts(cfg Config, listeners []*kafkaListener) (map[string]bool, error) {
	hosts := map[string]bool{"": true, "localhost": true}
	for _, name := range cfg.AllowedHosts {
		if strings.ContainsAny(name, "/*, ") {
			return nil, fault.New(fault.InvalidSetting, "--allow-host takes one whole host name, such as log.example.com, not %q", name)
		}
		hosts[hostName(name)] = true
	}
	for _, address := range []string{cfg.HTTP, cfg.Advertise, cfg.Peer, cfg.Cluster[cfg.NodeID]} {
		hosts[hostName(address)] = true
	}
	for _, l := range listeners {
		hosts[hostName(l.advertised)] = true
	}
	return hosts, nil
}

// checkHost defeats DNS rebinding, in which a page's own name is pointed at this server so that the
// browser takes it for the page's origin. A server that needs a login is safe without it.
func (s *Server) checkHost(hostPort string) error {
	if s.cfg.Auth {
		return nil
	}
	host := hostName(hostPort)
	if _, err := netip.ParseAddr(host); err == nil || s.hosts[host] || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	return fault.New(fault.ClusterDenied, "this server has no login, so it answers only to localhost, IP addresses and the names that it was given, "+
		"not to %.260q; to reach it by that name, start it with --allow-host NAME, or with --auth", host)
}
