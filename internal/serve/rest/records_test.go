package rest_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

// site sends requests to a server of its own.
type site struct {
	t   *testing.T
	srv *server.Server
}

func newSite(t *testing.T, topic string, options oncelog.TopicOptions) *site {
	s := &site{t, oncelogtest.Start(t)}
	if _, err := s.srv.Store().CreateTopic(t.Context(), topic, options); err != nil {
		t.Fatal(err)
	}
	return s
}

// open sends a request such as "GET /path". headers alternates names and values.
func (s *site) open(request, body string, headers ...string) *http.Response {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.srv.URL()+path, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	for ; len(headers) > 0; headers = headers[2:] {
		req.Header.Set(headers[0], headers[1])
	}
	res, err := (&http.Client{Timeout: time.Minute}).Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { res.Body.Close() })
	return res
}

// answers checks the status and that the body has want in it, and returns the body.
func (s *site) answers(status int, want, request, body string, headers ...string) string {
	s.t.Helper()
	res := s.open(request, body, headers...)
	data, err := io.ReadAll(res.Body)
	text := string(data)
	if status >= 400 {
		var failure struct{ Error string }
		err, text = errors.Join(err, json.Unmarshal(data, &failure)), failure.Error
	}
	if err != nil || res.StatusCode != status || !strings.Contains(text, want) {
		s.t.Fatalf("%s %.80s gave %d %s, %v; want %d %s", request, body, res.StatusCode, data, err, status, want)
	}
	return text
}

func (s *site) holds(want, request string) {
	s.t.Helper()
	var values []string
	for line := range strings.Lines(s.answers(200, "", request, "")) {
		var r struct{ Value string }
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			s.t.Fatal(err)
		}
		values = append(values, r.Value)
	}
	if got := strings.Join(values, " "); got != want {
		s.t.Fatalf("%s gave %q, want %q", request, got, want)
	}
}

const post, get = "POST /v1/topics/t/records", "GET /v1/topics/t/records"

func TestPostAndGet(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{DedupWindow: time.Hour})
	s.answers(200, `[{"partition":0,"offset":0,"duplicate":false},{"partition":0,"offset":-1,"duplicate":true}]`, post,
		`[{"id":"1","key":"k","value":"a","time":"2020-01-01T00:00:00.000000001Z","headers":{"h":"v"}}, {"id":"1","value":"again"}]`,
		"Content-Type", "application/x-www-form-urlencoded")
	s.answers(200, `"offset":2`, post, `{"key_base64":"+/8=","value":"b","time":"2020-01-01T02:00:00+01:00"}`+"\r\n"+`{"key":"k","value":"c"}`)
	s.answers(200, `{"partition":0,"offset":0,"time":"2020-01-01T00:00:00.000000001Z","key":"k","value":"a","id":"1","headers":[{"key":"h","value":"v"}]}`+"\n", get, "")
	s.holds("b", get+"?from=1&to=2")
	s.holds("b c", get+"?from=2020-01-01T02:00:00+01:00&partition=0")
	s.holds("c", get+"?key=k&last=1")
	s.holds("b", get+"?key_base64=+/8=")
	s.holds("", get+"?last=0")
	s.holds("a b", get+"?follow&to=2")

	// What one topic gives, another takes, and the first append creates it.
	s.answers(200, "", "POST /v1/topics/copy/records", s.answers(200, "", get+"?from=1", ""))
	s.holds("b c", "GET /v1/topics/copy/records")
}

func TestWebhooks(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{Partitions: 3, DedupWindow: time.Hour})
	const event = "{\n \"id\": 12345678901234567890, \"user\": {\"name\": \"ann\"}\n}"
	s.answers(200, `"duplicate":false`, post+"?format=raw&id_field=id&key_field=user.name", event)
	s.answers(200, `"duplicate":true`, post+"?format=raw&id_field=id&key_field=user.name", event)
	s.holds(event, get+"?key=ann")
	s.answers(200, `"id":"12345678901234567890"`, get, "")
	s.answers(200, `"duplicate":false`, post+"?format=raw&id_header=x-delivery", "\xff", "X-Delivery", "d-1")
	s.answers(200, `"duplicate":true`, post+"?format=raw&id_header=x-delivery", "other", "X-Delivery", "d-1")
	s.answers(200, `"value_base64":"/w==","id":"d-1"`, get, "")
	s.answers(200, `"partition":2`, post+"?format=raw&partition=2", "")
	s.answers(200, `"value":""`, get+"?partition=2", "")
}

func zip(data []byte) string {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.String()
}

func TestRefusalsNameTheItemAndStoreNothing(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{Partitions: 2, Settings: map[string]string{"max.message.bytes": "2000"}})
	const good = `{"key":"a","value":"x"},{"key":"b","value":"x"},`
	for _, c := range []struct {
		status              int
		want, request, body string
	}{
		{400, `record 2 (line 1): "value" is missing`, post, "[" + good + "{}]"},
		{400, `unknown field "valu"`, post, `{"valu":"x"}`},
		{400, "record 2: it has an ID", post, "[" + good + `{"id":"1","value":"x"}]`},
		{413, "record 2", post, "[" + good + `{"value":"` + strings.Repeat("x", 3000) + `"}]`},
		{404, "no partition 7", post, "[" + good + `{"partition":7,"value":"x"}]`},
		{400, "empty", post, ""},
		{400, "format=raw", post + "?id_field=id", `{"value":"x"}`},
		{400, `unknown parameter "idfield"`, post + "?format=raw&idfield=id", "{}"},
		{400, `no field "id", only "ident"`, post + "?format=raw&id_field=id", `{"ident":1}`},
		{400, "empty", post + "?format=raw&id_field=id", `{"id":""}`},
		{400, "not valid JSON", post + "?format=raw&id_field=id", "id=1"},
		{400, "X-Id", post + "?format=raw&id_header=X-Id", "x"},
		{404, "dedup.window.ms", "POST /v1/topics/new/records", `{"id":"1","value":"x"}`},
		{404, `"new"`, "GET /v1/topics/new/records", ""},
		{400, "../x", "POST /v1/topics/..%2Fx/records", `{"value":"x"}`},
		{400, "from:", get + "?from=yesterday", ""},
		{400, "last must", get + "?last=-1", ""},
		{400, "more than once", get + "?key=a&key=b", ""},
		{416, "past the end", get + "?partition=0&from=5", ""},
		{405, "GET or POST", "DELETE /v1/topics/t/records", ""},
		{404, "no route", "GET /v1/nothing", ""},
	} {
		s.answers(c.status, c.want, c.request, c.body)
	}
	bomb := strings.Repeat(zip(make([]byte, 1<<20)), 200)
	s.answers(413, "limit", post+"?format=raw", bomb, "Content-Encoding", "gzip")
	s.holds("", get)
	s.answers(200, "", post, zip([]byte(`{"value":"zipped"}`)), "Content-Encoding", "gzip")
	s.holds("zipped", get)
}

// through reads up to the end of the first line that has want in it.
func through(t *testing.T, r *bufio.Reader, want string) (text string) {
	t.Helper()
	for !strings.Contains(text, want) {
		line, err := r.ReadString('\n')
		if text += line; err != nil {
			t.Fatalf("waited for %s, and got %q, %v", want, text, err)
		}
	}
	return text
}

func TestEventsResume(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{Partitions: 2})
	s.answers(200, "", post, `{"partition":1,"value":"old"}`)
	res := s.open(get+"?from=latest&follow=true", "", "Accept", "text/event-stream")
	events := bufio.NewReader(res.Body)
	id := "id: " + res.Header.Get("Oncelog-Topic-Id")
	through(t, events, id+"/0:0,1:1\n")
	s.answers(200, "", post, `{"partition":0,"value":"two\nlines"}`)
	if got := through(t, events, `"two\nlines"`); !strings.HasPrefix(got, "\n"+id+"/0:1,1:1\ndata: {") || res.Header.Get("Content-Type") != "text/event-stream" {
		t.Errorf("got %q as %s", got, res.Header.Get("Content-Type"))
	}

	s.answers(200, "", post, `{"partition":1,"value":"missed"}`)
	if got := s.answers(200, "missed", get+"?from=latest", "", "Accept", "text/event-stream", "Last-Event-ID", "0:1,1:1"); strings.Count(got, "data:") != 1 {
		t.Errorf("resumed with %s", got)
	}
	s.answers(400, "Last-Event-ID", get, "", "Accept", "text/event-stream", "Last-Event-ID", "7")
}

func TestAFailedStreamDoesNotLookFinished(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{})
	lines := bufio.NewReader(s.open(get+"?follow", "").Body)
	events := bufio.NewReader(s.open(get+"?follow", "", "Accept", "text/event-stream").Body)
	s.answers(200, "", post, `{"value":"a"}`)
	through(t, lines, `"a"`)
	if err := s.srv.Store().DeleteTopic(t.Context(), "t"); err != nil {
		t.Fatal(err)
	}
	through(t, events, "event: error")
	through(t, lines, `{"error":`)
	if _, err := io.ReadAll(lines); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stream ended with %v", err)
	}
}
