package oauth

import (
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Mechanism is the name of the SASL mechanism that carries a token.
const Mechanism = "OAUTHBEARER"

var (
	errMessage    = fault.New(fault.Unauthenticated, "the OAUTHBEARER message is not as RFC 7628 describes it")
	saslNameCodes = strings.NewReplacer("=2C", ",", "=3D", "=")
)

// ParseSASL reads a client's message of RFC 7628. It returns the token, and the user that
// the client asks to act as, if any. Extensions are ignored.
func ParseSASL(message string) (token, actAs string, err error) {
	header, pairs, _ := strings.Cut(message, ",\x01")
	binding, identity, hasIdentity := strings.Cut(header, ",")
	actAs, named := strings.CutPrefix(identity, "a=")
	pairs, ended := strings.CutSuffix(pairs, "\x01\x01")
	if binding != "n" && binding != "y" || !hasIdentity || identity != "" && !named || !ended {
		return "", "", errMessage
	}
	for pair := range strings.SplitSeq(pairs, "\x01") {
		if value, ok := strings.CutPrefix(pair, "auth="); ok {
			if token, ok = Bearer(value); ok {
				return token, saslNameCodes.Replace(actAs), nil
			}
		}
	}
	return "", "", errMessage
}

// Bearer returns the token in the value of an Authorization header, and whether it is of that scheme.
func Bearer(authorization string) (token string, ok bool) {
	scheme, token, _ := strings.Cut(authorization, " ")
	return strings.TrimLeft(token, " "), strings.EqualFold(scheme, "Bearer")
}
