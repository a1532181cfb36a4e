package server

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// defaultListener names the listener that Config.Kafka makes, unless advertised.listeners
// gives it another name.
const defaultListener = "PLAINTEXT"

// kafkaListener is one address for Kafka clients.
type kafkaListener struct {
	name    string
	address string
	// advertised is a HOST, a HOST:PORT, or empty for the address that a client connected to.
	advertised string
	// sasl says that its protocol is SASL_SSL or SASL_PLAINTEXT.
	sasl   bool
	socket net.Listener
}

// planListeners works out the Kafka listeners from the configuration, and opens nothing.
func planListeners(cfg Config, s *settings.Broker) ([]*kafkaListener, error) {
	listeners, err := parseListeners("listeners", s.Listeners)
	if err != nil {
		return nil, err
	}
	advertised, err := parseListeners("advertised.listeners", s.AdvertisedListeners)
	if err != nil {
		return nil, err
	}
	if len(listeners) == 0 && cfg.Kafka != "" {
		only := &kafkaListener{name: defaultListener, address: cfg.Kafka}
		if len(advertised) == 1 {
			only.name = advertised[0].name
		}
		listeners = append(listeners, only)
	}
	for _, l := range listeners {
		l.advertised = cfg.Advertise
	}
	for _, a := range advertised {
		i := slices.IndexFunc(listeners, func(l *kafkaListener) bool { return l.name == a.name })
		if i < 0 {
			return nil, fault.New(fault.InvalidSetting, "advertised.listeners names %s, which is not among listeners", a.name)
		}
		listeners[i].advertised = a.address
	}
	for _, l := range listeners {
		if l.advertised == "" {
			continue
		}
		host, port := splitAdvertised(l.advertised)
		if _, err := strconv.ParseUint(port, 10, 16); port != "" && err != nil {
			return nil, fault.New(fault.InvalidSetting, "cannot advertise %q: it is not HOST or HOST:PORT", l.advertised)
		}
		if unspecified(host) {
			return nil, fault.New(fault.InvalidSetting, "cannot advertise %q: clients need a host that they can connect to", l.advertised)
		}
	}
	return listeners, checkProtocols(cfg, listeners, s.ListenerProtocols)
}

func parseListeners(setting string, items []string) ([]*kafkaListener, error) {
	var listeners []*kafkaListener
	for _, item := range items {
		name, address, ok := strings.Cut(item, "://")
		if _, _, err := net.SplitHostPort(address); !ok || name == "" || err != nil {
			return nil, fault.New(fault.InvalidSetting, "%s has %q, which is not NAME://HOST:PORT", setting, item)
		}
		name = strings.ToUpper(name)
		if slices.ContainsFunc(listeners, func(l *kafkaListener) bool { return l.name == name }) {
			return nil, fault.New(fault.InvalidSetting, "%s names %s twice", setting, name)
		}
		listeners = append(listeners, &kafkaListener{name: name, address: address})
	}
	return listeners, nil
}

func splitAdvertised(address string) (host, port string) {
	if host, port, err := net.SplitHostPort(address); err == nil {
		return host, port
	}
	return strings.Trim(address, "[]"), ""
}

func unspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// advertisedAddress returns the HOST:PORT to tell an open listener's clients, or "" for
// the address that each connected to.
func (l *kafkaListener) advertisedAddress() string {
	if l.advertised == "" {
		return ""
	}
	host, port := splitAdvertised(l.advertised)
	if port == "" || port == "0" {
		_, port = splitAdvertised(l.socket.Addr().String())
	}
	return net.JoinHostPort(host, port)
}

func listen(what, address string) (net.Listener, error) {
	socket, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen for %s on %s: %w", what, address, err)
	}
	return socket, nil
}
