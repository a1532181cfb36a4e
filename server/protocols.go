package server

import (
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// securityProtocols are Kafka's. A listener named for one has it, unless the map says otherwise.
var securityProtocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// checkProtocols refuses a listener whose protocol promises TLS or a login that it would not have,
// and marks those that promise SASL.
func checkProtocols(cfg Config, listeners []*kafkaListener, protocolMap []string) error {
	mapped := map[string]string{}
	for _, item := range protocolMap {
		name, protocol, _ := strings.Cut(strings.ToUpper(item), ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		switch {
		case name == "" || !slices.Contains(securityProtocols, protocol):
			return fault.New(fault.InvalidSetting, "listener.security.protocol.map has %q, which is not NAME:PROTOCOL with one of %s",
				item, strings.Join(securityProtocols, ", "))
		case mapped[name] != "":
			return fault.New(fault.InvalidSetting, "listener.security.protocol.map names %s twice", name)
		}
		mapped[name] = protocol
	}
	for _, l := range listeners {
		protocol := mapped[l.name]
		if protocol == "" && slices.Contains(securityProtocols, l.name) {
			protocol = l.name
		}
		var missing []string
		if l.sasl = strings.HasPrefix(protocol, "SASL_"); l.sasl && !cfg.Auth {
			missing = append(missing, "--auth")
		}
		if strings.HasSuffix(protocol, "SSL") && cfg.TLSCertFile == "" {
			missing = append(missing, "--tls-cert and --tls-key")
		}
		if len(missing) > 0 {
			return fault.New(fault.InvalidSetting, "listener %s has the protocol %s, which needs %s", l.name, protocol, strings.Join(missing, ", "))
		}
	}
	return nil
}
