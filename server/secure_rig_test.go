package server_test

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/internal/apiclient"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/server"
)

func passwordOf(user string) string { return "pässword of " + user }

// testUsers are hashed once, since that is slow by design.
var testUsers = sync.OnceValue(func() (users []*auth.User) {
	for _, name := range []string{"root", "ann"} {
		users = append(users, must(auth.NewUser(name, passwordOf(name), name == "root")))
	}
	return users
})

// secureRig is a server under --auth, with the admin root and the plain user ann.
type secureRig struct {
	*server.Server
	t      *testing.T
	dir    string
	http   *http.Client
	access oncelogv1connect.AccessServiceClient // as root
}

func newSecureRig(t *testing.T, cfg server.Config) *secureRig {
	r := &secureRig{t: t, dir: t.TempDir(), http: &http.Client{Transport: new(http.Transport), Timeout: time.Minute}}
	for _, u := range testUsers() {
		check(auth.AddToSeed(vfs.OS(), r.dir, u))
	}
	cfg.Auth, cfg.Kafka, cfg.HTTP = true, "127.0.0.1:0", "127.0.0.1:0"
	r.Server = must(server.Open(r.dir, cfg))
	conn := must(apiclient.New(apiclient.Config{Addresses: r.URL(), User: "root", Password: passwordOf("root")}))
	r.access = apiclient.Stub(conn, oncelogv1connect.NewAccessServiceClient)
	t.Cleanup(func() {
		conn.Close()
		r.http.CloseIdleConnections()
		check(r.Close())
	})
	return r
}

// grant replaces every ACL with ann's rights, each written as "OPERATION TYPE [NAME]".
func (r *secureRig) grant(rights ...string) {
	ctx := r.t.Context()
	old := must(r.access.ListACLs(ctx, &oncelogv1.ListACLsRequest{}))
	must(r.access.RemoveACLs(ctx, &oncelogv1.RemoveACLsRequest{Acls: old.Acls}))
	req := new(oncelogv1.AddACLsRequest)
	for _, right := range rights {
		words := append(strings.Fields(right), "")
		req.Acls = append(req.Acls, &oncelogv1.ACL{User: "ann", Operation: words[0], ResourceType: words[1], Resource: words[2]})
	}
	must(r.access.AddACLs(ctx, req))
}

// send makes an HTTP request as user, or as nobody if that is empty. headers are a name and then a value.
func (r *secureRig) send(user, method, path, body string, headers ...string) (*http.Response, string) {
	req := must(http.NewRequestWithContext(r.t.Context(), method, r.URL()+path, strings.NewReader(body)))
	if user != "" {
		req.SetBasicAuth(user, passwordOf(user))
	}
	return exchange(r.http, req, headers...)
}

func exchange(client *http.Client, req *http.Request, headers ...string) (*http.Response, string) {
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	res := must(client.Do(req))
	defer res.Body.Close()
	return res, string(must(io.ReadAll(res.Body)))
}

// rawKafka is one connection, on which a test chooses every request and version.
type rawKafka struct{ net.Conn }

// kafka connects, and logs in with PLAIN unless user is empty. The caller closes it.
func (r *secureRig) kafka(user string) rawKafka {
	c := rawKafka{must(net.Dial("tcp", r.KafkaAddr()))}
	check(c.SetDeadline(time.Now().Add(time.Minute)))
	if user != "" {
		c.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		resp := c.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + passwordOf(user))})
		if code := resp.(*kmsg.SASLAuthenticateResponse).ErrorCode; code != 0 {
			r.t.Fatalf("logging in as %s gives error %d", user, code)
		}
	}
	return c
}

// frame sends a frame and returns the answer's, or nil if the server hangs up.
func (c rawKafka) frame(frame []byte) []byte {
	var size [4]byte
	if _, err := c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)); err != nil {
		return nil
	}
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil
	}
	answer := make([]byte, binary.BigEndian.Uint32(size[:]))
	must(io.ReadFull(c, answer))
	return answer
}

// ask returns nil if the server hangs up.
func (c rawKafka) ask(req kmsg.Request) kmsg.Response {
	answer := c.frame(kmsg.NewRequestFormatter().AppendRequest(nil, req, 1)[4:])
	if answer == nil {
		return nil
	}
	if answer = answer[4:]; req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		answer = answer[1:]
	}
	resp := req.ResponseKind()
	check(resp.ReadFrom(answer))
	return resp
}
