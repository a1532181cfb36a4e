package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/security/oauth"
)

// SaslHandshake, v0 and v1, chooses a mechanism. After v0 the tokens follow bare, each
// behind its length. A login that expires can be renewed with v1 and the same mechanism (KIP-368).

func saslHandshake(c *call, req *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	conn := c.conn
	if conn.mechanism == "" && !conn.served.Load() {
		conn.logOut() // As in Kafka, SASL names the user of a client that also showed a certificate.
	}
	renews := req.Version > 0 && conn.mechanism != "" && req.Mechanism == conn.mechanism && !acl.PrincipalOf(conn.ctx).Expires.IsZero()
	if conn.loggedIn && !renews || conn.exchange != nil || c.broker.Authenticator() == nil {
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
	if conn.server.cfg.External.Tokens != nil {
		resp.SupportedMechanisms = append(resp.SupportedMechanisms, oauth.Mechanism)
		if req.Mechanism == oauth.Mechanism {
			conn.exchange = conn.oauthExchange
		}
	}
	if conn.mechanism = req.Mechanism; conn.exchange == nil {
		resp.ErrorCode = fault.UnsupportedMechanism.Kafka()
		conn.hangUp()
	} else if req.Version == 0 {
		conn.rawToken = conn.exchange
	}
}
