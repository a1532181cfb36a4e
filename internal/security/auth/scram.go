package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Tokens can hold passwords, so no error quotes one.
var (
	ErrToken      error = fault.New(fault.Unauthenticated, "the SASL token is malformed, or asks for channel binding")
	ErrActingUser error = fault.New(fault.Unauthenticated, "the SASL authorization identity must be empty, or the user's own name")
)

var base64Of = base64.StdEncoding.EncodeToString

// Scram is the server's side of one SCRAM exchange (RFC 5802), without channel binding. It is
// written here because the libraries refuse the nonce that librdkafka before 2.6.1 sends.
type Scram struct {
	// User is the name that the client gave.
	User string
	// Stamp is that user's, as the exchange began.
	Stamp string
	// Challenge answers the client's first token.
	Challenge string

	authenticator       *Authenticator
	mechanism           Mechanism
	credential          Credential
	header, firstBare   string
	clientNonce, nonces string
}

// BeginScram takes a client's first token.
func (a *Authenticator) BeginScram(m Mechanism, token string) (*Scram, error) {
	fields := strings.SplitN(token, ",", 5) // Any fifth holds extensions, which may be ignored.
	if len(fields) < 4 || fields[0] != "n" && fields[0] != "y" {
		return nil, ErrToken
	}
	// A valid name has no character that SCRAM escapes.
	user, hasUser := strings.CutPrefix(fields[2], "n=")
	nonce, hasNonce := strings.CutPrefix(fields[3], "r=")
	switch {
	case !hasUser || !hasNonce || nonce == "":
		return nil, ErrToken
	case fields[1] != "" && fields[1] != "a="+user:
		return nil, ErrActingUser
	}
	s := &Scram{User: user, authenticator: a, mechanism: m, clientNonce: nonce, nonces: nonce + rand.Text()}
	if u := a.find(user); u != nil { // First, so that an old password is never paired with a new stamp.
		s.Stamp = u.Stamp()
	}
	s.credential = a.credential(user, m)
	s.header = fields[0] + "," + fields[1] + ","
	s.firstBare = token[len(s.header):]
	s.Challenge = fmt.Sprintf("r=%s,s=%s,i=%d", s.nonces, base64Of(s.credential.Salt), s.credential.Iterations)
	return s, nil
}

// Finish takes the client's last token, and says whether it proves the current password. The answer
// must not be sent before Authenticator.Attempt has accepted the login.
func (s *Scram) Finish(token string) (answer string, right bool) {
	signed, encoded, _ := strings.Cut(token, ",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	fields := strings.SplitN(signed, ",", 3)
	if err != nil || len(proof) != len(s.credential.StoredKey) || len(fields) < 2 || fields[0] != "c="+base64Of([]byte(s.header)) {
		return "", false
	}
	// The second form is the old librdkafka's. It still holds this exchange's fresh nonce.
	if fields[1] != "r="+s.nonces && fields[1] != "r="+s.clientNonce+s.nonces {
		return "", false
	}
	transcript := s.firstBare + "," + s.Challenge + "," + signed
	subtle.XORBytes(proof, proof, s.mechanism.mac(s.credential.StoredKey, transcript))
	stored := s.mechanism.Hash()
	stored.Write(proof)
	if !hmac.Equal(stored.Sum(nil), s.credential.StoredKey) || !s.authenticator.find(s.User).HasStamp(s.Stamp) {
		return "", false
	}
	return "v=" + base64Of(s.mechanism.mac(s.credential.ServerKey, transcript)), true
}
