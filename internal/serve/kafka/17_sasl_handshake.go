package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/auth"
)

// SaslHandshake, v0 and v1, chooses a mechanism. After v0 the tokens follow bare, each
// behind its length. A connection logs in once: sessions do not expire.

func saslHandshake(c *call, req *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	conn := c.conn
	if conn.loggedIn || conn.exchange != nil || c.broker.Authenticator() == nil {
		resp.ErrorCode = fault.IllegalLoginState.Kafka()
		return
	}
	for _, m := range auth.Mechanisms {
		resp.SupportedMechanisms = append(resp.SupportedMechanisms, m.String())
		if req.Mechanism == m.String() {
			conn.exchange = conn.scramExchange(m)
		}
	}
	resp.SupportedMechanisms = append(resp.SupportedMechanisms, "PLAIN")
	if req.Mechanism == "PLAIN" {
		conn.exchange = conn.plainExchange
	}
	if conn.exchange == nil {
		resp.ErrorCode = fault.UnsupportedMechanism.Kafka()
		conn.hangUp()
	} else if req.Version == 0 {
		conn.rawToken = conn.exchange
	}
}
