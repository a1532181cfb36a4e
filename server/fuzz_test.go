package server

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/testkit/apitest"
	"github.com/oncelog/oncelog/internal/testkit/brokertest"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

// unplugged is a node with no socket and no disk, behind two doors: one open, and one that needs a login.
type unplugged struct {
	*brokertest.Broker
	store        *oncelog.Store
	open, locked http.Handler
}

func newUnplugged(t testing.TB) *unplugged {
	limits, err := settings.ParseBroker(settings.Values{"partitions.max": "20"})
	if err != nil {
		t.Fatal(err)
	}
	b, err := brokertest.Open(brokertest.Config{FS: memfs.New(), Dir: "data", Settings: &limits, Auth: true, SyncNever: true})
	if err != nil {
		t.Fatal(err)
	}
	var s *Server
	door := func(cfg Config) http.Handler {
		s = &Server{cfg: cfg, log: slog.New(slog.DiscardHandler), node: b.Node, broker: b.Broker}
		s.metrics, s.httpLimits = newMetrics(s), newHTTPLimits(b.Settings(), s.connectionLimits())
		s.serveKafka() // on no listener, for its metrics
		mux := s.routes()
		return s.httpLimits.meter(s.guard(mux, s.metrics.observeHTTP(mux)))
	}
	u := &unplugged{Broker: b, locked: door(Config{Auth: true}), open: door(Config{})}
	u.store = s.Store()
	return u
}

// stock makes the topic and the ID set that the seeds name, unless they exist.
func (u *unplugged) stock(t *testing.T) {
	if u.View().Topics.Get("t") == nil {
		topic, err := u.store.CreateTopic(t.Context(), "t", oncelog.TopicOptions{})
		if err == nil {
			_, err = topic.Append(t.Context(), oncelog.Record{Key: []byte("k"), Value: []byte(`{"a":1}`)})
		}
		if err != nil {
			t.Log(err) // An earlier request may have used up a limit.
		}
	}
	if u.View().IDSets["s"] == nil {
		if _, err := u.store.IDSet(t.Context(), "s"); err != nil {
			t.Log(err)
		}
	}
}

func envelope(flags byte, message []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...)
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data) // A buffer takes everything.
	_ = w.Close()
	return out.Bytes()
}

// seedOperations adds every route and RPC, with the request that the table of rights gives it.
func seedOperations(f *testing.F) {
	table, err := os.ReadFile("testdata/rights.txt")
	if err != nil {
		f.Fatal(err)
	}
	methods := map[string]protoreflect.MethodDescriptor{}
	for _, m := range apitest.Methods() {
		methods[string(m.Parent().Name()+"/"+m.Name())] = m
	}
	names := strings.NewReplacer("$T", "t", "{topic}", "t", "$G", "g", "$Q", "q", "queues/{name}", "queues/q", "{name}", "g", "$X", "x", "$S", "s", "{set}", "s", "{$}", "", "{file...}", "index.html",
		`"password":"cA=="`, `"password":""`) // Hashing one is slow.
	for _, row := range regexp.MustCompile(`(?m)^(rpc|GET|POST) (\S+) *\|[^|]*\| *(.*)$`).FindAllStringSubmatch(names.Replace(string(table)), -1) {
		switch method, path, body := row[1], row[2], []byte(row[3]); method {
		case "GET":
			f.Add("GET "+path+row[3], "", []byte(nil))
		case "POST":
			f.Add("POST "+path, "Content-Type: application/json", body)
		default:
			message, line := dynamicpb.NewMessage(methods[path].Input()), "POST /oncelog.v1."+path
			err := protojson.Unmarshal(body, message)
			encoded, encodeErr := proto.Marshal(message)
			if errors.Join(err, encodeErr) != nil {
				f.Fatal(path, err, encodeErr)
			}
			if methods[path].IsStreamingServer() {
				f.Add(line, "Content-Type: application/connect+json", envelope(0, body))
				f.Add(line, "Content-Type: application/grpc", envelope(0, encoded))
			} else {
				f.Add(line, "Content-Type: application/json", body)
				f.Add(line, "Content-Type: application/proto", encoded)
			}
		}
	}
}

// checkListeners takes two texts for listeners and advertised.listeners. It opens nothing.
func checkListeners(t *testing.T, listeners, advertised string) {
	planned, err := planListeners(Config{}, &settings.Broker{Listeners: strings.Fields(listeners), AdvertisedListeners: strings.Fields(advertised)})
	if err != nil && !errors.Is(err, fault.InvalidSetting) {
		t.Fatal(err)
	}
	for _, l := range planned {
		if host, _ := splitAdvertised(l.advertised); l.name == "" || l.advertised != "" && unspecified(host) {
			t.Fatalf("it plans the listener %+v", l)
		}
	}
}

// serveOrAbort lets a handler break off a reply that has begun, as net/http does.
func serveOrAbort(h http.Handler, w http.ResponseWriter, r *http.Request) {
	defer func() {
		if p := recover(); p != nil && p != any(http.ErrAbortHandler) {
			panic(p)
		}
	}()
	h.ServeHTTP(w, r)
}

// ourFault matches the codes that blame the server, in a header, a trailer or a stream's last message.
var ourFault = regexp.MustCompile(`(?i)oncelog-error(:\[|":\[")(internal|storage|damaged)`)

// FuzzHTTP sends any request to the routes and RPCs. None may be answered as the server's
// own failure, harm the node, or get past the login. The listeners' settings get the same text.
func FuzzHTTP(f *testing.F) {
	seedOperations(f)
	const records = "/v1/topics/t/records"
	f.Add("GET "+records+"?from=-1h&to=latest&partition=0&key_base64=aw==", "", []byte(nil))
	f.Add("GET "+records+"?last=1&key=k&follow=true&uncommitted=1", "", []byte(nil))
	f.Add("GET "+records+"?from=earliest", "Accept: text/event-stream\nLast-Event-ID: 0:0", []byte(nil))
	f.Add("POST "+records+"?format=raw&key_header=Key&id_field=a.0&partition=0", "Key: k", []byte(`{"a":[1]}`))
	f.Add("POST "+records, "Content-Type: application/x-ndjson\nContent-Encoding: gzip", gzipped([]byte(`{"value":"v"}`)))
	f.Add("POST /oncelog.v1.TopicService/ListTopics", "Content-Type: application/grpc\nGrpc-Encoding: gzip\nGrpc-Timeout: 1S", envelope(1, gzipped(nil)))
	f.Add("GET "+records, "Authorization: Basic YTpi", []byte(nil))
	f.Add("GET "+records, "Host: localhost\nCookie: oncelog-session-1=a\nOrigin: http://localhost", []byte(nil))
	f.Add("GET http://[::1]:9080/readyz", "Sec-Fetch-Site: cross-site", []byte(nil))
	f.Add("A://:1 B://[::1]:2", "A://a:1", []byte(nil))

	node, served := newUnplugged(f), 0
	f.Cleanup(func() { _ = node.Close() })
	f.Fuzz(func(t *testing.T, line, headers string, body []byte) {
		checkListeners(t, line, headers)
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(line + " HTTP/1.1\n" + headers + "\n\n")))
		if err != nil || strings.HasPrefix(r.URL.Path, "/debug/") { // Profiles are of the whole process, and slow.
			return
		}
		if served++; served%1000 == 0 { // This bounds what piles up.
			if err := node.Close(); err != nil {
				t.Fatal(err)
			}
			node = newUnplugged(t)
		}
		node.stock(t)
		r.Body, r.ContentLength, r.ProtoMajor = io.NopCloser(bytes.NewReader(body)), int64(len(body)), 2
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Millisecond) // Reads and refused logins wait.
		defer cancel()
		door, locked := node.open, r.Header.Get("Authorization")+r.Header.Get("Cookie") != ""
		if locked {
			door = node.locked
		}
		w := httptest.NewRecorder()
		serveOrAbort(door, w, r.WithContext(ctx))
		var answer bytes.Buffer
		fmt.Fprintln(&answer, w.Header()) // It has the trailers too.
		if strings.Contains(w.Header().Get("Content-Type"), "connect+") {
			answer.Write(w.Body.Bytes())
		}
		switch {
		case ourFault.Match(answer.Bytes()):
			t.Fatalf("status %d\n%s\n%s", w.Code, &answer, w.Body)
		case locked && w.Code == http.StatusOK && strings.HasPrefix(r.URL.Path, "/v1/topics/"):
			t.Fatal("it was served without a login")
		case node.Healthy() != nil:
			t.Fatal(node.Healthy())
		}
	})
}
