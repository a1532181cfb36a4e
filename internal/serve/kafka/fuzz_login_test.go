package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// visitor is a scripted client at an address.
type visitor struct {
	scripted
	from netip.Addr
}

func (v visitor) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(netip.AddrPortFrom(v.from, 1)) }

// FuzzLogin feeds any bytes to a connection that has yet to log in. Only the password may let it in.
func FuzzLogin(f *testing.F) {
	const credentials = "\x00ann\x00right"
	frame := new(rawConn).frame
	for mechanism, tokens := range map[string][]string{
		"PLAIN":         {credentials},
		"SCRAM-SHA-256": {"n,,n=ann,r=abc", "c=biws,r=abc,p=AAAA"},
		"SCRAM-SHA-512": {"n,a=bob,n=bob,r=abc", ""},
	} {
		bare := frame(&kmsg.SASLHandshakeRequest{Mechanism: mechanism})
		wrapped := slices.Concat(frame(&kmsg.ApiVersionsRequest{}), frame(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}))
		for _, token := range tokens {
			bare = append(binary.BigEndian.AppendUint32(bare, uint32(len(token))), token...)
			wrapped = append(wrapped, frame(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte(token)})...)
		}
		f.Add(bare)
		f.Add(append(wrapped, frame(metadataRequest(9))...))
	}
	var log errorLog
	s := startServer(f, func(o *testOptions) {
		o.broker.FS, o.broker.Dir, o.broker.Auth, o.kafka.RequireLogin = memfs.New(), "data", true, true
		o.kafka.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	})
	if _, _, err := s.broker.PutUser(context.Background(), "ann", "right", nil); err != nil {
		f.Fatal(err)
	}
	need(s.broker.Authenticator().Password(context.Background(), "", "ann", "right")) // The authenticator need not hash it again.
	stranger := netip.MustParseAddr("10.0.0.0")
	fresh := stranger
	run := func(input []byte) *conn {
		server, client := net.Pipe()
		defer client.Close()
		// The stranger is soon barred, which spares the hashing. Whoever may know the password never is.
		v := visitor{scripted{server, bytes.NewReader(input)}, stranger}
		if bytes.Contains(input, []byte(credentials)) {
			fresh = fresh.Next()
			v.from = fresh
		}
		c := newConn(s.Server, v, "PLAINTEXT")
		c.cancel() // A refusal would wait.
		c.run()
		return c
	}
	login := slices.Concat(frame(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}), frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(credentials)}))
	if !run(login).loggedIn {
		f.Fatal("the password does not log in")
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		c := run(input)
		if line := log.last.Swap(nil); line != nil {
			t.Fatal(*line)
		}
		if user := acl.PrincipalOf(c.ctx).User; c.loggedIn && (user != "ann" || !bytes.Contains(input, []byte(credentials))) {
			t.Fatalf("it logged in as %q", user)
		}
		expect(t, "memory in use", s.Stats().RequestBytes, 0)
	})
}
