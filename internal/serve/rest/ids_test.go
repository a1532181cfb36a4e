package rest_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/oncelogtest"
)

// idsPost sends a body with curl's default content type, unless headers (name, then value) say otherwise.
func idsPost(t *testing.T, url, body string, headers ...string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	req.Close = true
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return res.StatusCode, strings.TrimSpace(string(answer))
}

func idsWant(t *testing.T, url, body, want string, headers ...string) {
	t.Helper()
	if status, got := idsPost(t, url, body, headers...); status != http.StatusOK || got != want {
		t.Fatalf("POST %s %.100s gives %d %.200s, want %.200s", url, body, status, got, want)
	}
}

func TestShackleRoutes(t *testing.T) {
	url := oncelogtest.Start(t).URL()
	idsWant(t, url+"/lock", `["eee","fff"]`, `[2,2]`)
	idsWant(t, url+"/commit", `["fff"]`, `[4]`, "Content-Type", "application/json; charset=utf-8")

	idsWant(t, url+"/lock", `["aaa","bbb","ccc","ddd","eee","fff"]`, `[2,2,2,2,3,4]`)
	idsWant(t, url+"/rollback", `["aaa"]`, `[1]`)
	idsWant(t, url+"/commit", `["bbb","ccc","ddd"]`, `[4,4,4]`)

	idsWant(t, url+"/lock", `["fff","fff"]`, `[2,3]`, "shackle-bucket", "other")
	idsWant(t, url+"/lock", `[]`, `[]`)
	idsWant(t, url+"/v1/ids/default/check", `{"ids":["aaa","bbb","eee"]}`, `{"status":[1,4,3]}`)
}

func TestIDRoutes(t *testing.T) {
	srv := oncelogtest.Start(t)
	if _, err := srv.Store().EnsureIDSet(t.Context(), "mail", oncelog.IDSetOptions{Shards: 3}); err != nil {
		t.Fatal(err)
	}
	url := srv.URL() + "/v1/ids/mail/"
	idsWant(t, url+"lock", `{"ids":["a","b","c"],"owner":"one"}`, `{"status":[2,2,2]}`)
	idsWant(t, url+"lock", `{"ids":["c"],"owner":"one","timeout_ms":1}`, `{"status":[2]}`)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if _, got := idsPost(t, url+"check", `{"ids":["c"]}`); got == `{"status":[1]}` {
			break
		}
	}
	idsWant(t, url+"lock", `{"ids_base64":["YQ==","/w==","Yw=="],"owner":"two"}`, `{"status":[3,2,2],"retaken":[2]}`)
	idsWant(t, url+"commit", `{"ids":["a","c"],"owner":"one"}`, `{"status":[4,4],"unlocked":[1]}`)
	idsWant(t, url+"rollback", `{"ids":["a","b"],"owner":"two"}`, `{"status":[4,3]}`)
	idsWant(t, url+"forget", `{"ids":["a","b"]}`, `{"status":[1,3]}`)
	idsWant(t, url+"check", `{"ids":["a","b","c"],"owner":"one"}`, `{"status":[1,2,4]}`)
}

func TestBadIDCallsChangeNothing(t *testing.T) {
	url := oncelogtest.Start(t).URL()
	const v1 = "/v1/ids/default/lock"
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"/lock", ``, 400, "not valid JSON"},
		{"/lock", `null`, 400, "array of strings"},
		{"/lock", `{"ids":["x"]}`, 400, "array of strings"},
		{"/lock", `["x"] ["y"]`, 400, "not valid JSON"},
		{"/lock", `["x",`, 400, "not valid JSON"},
		{"/lock", `["x",7]`, 400, "index 1 is not a string"},
		{"/lock", `["x",null]`, 400, "index 1 is not a string"},
		{"/lock", `[["x"]]`, 400, "index 0 is not a string"},
		{"/lock", `["x",""]`, 400, "index 1 is empty"},
		{"/lock", `["x","\ud800"]`, 400, "/1"},
		{"/commit", `["x","` + strings.Repeat("y", 1025) + `"]`, 400, "index 1 is 1025 bytes"},
		{"/commit", `[` + strings.Repeat(`"x",`, idset.IDsMax) + `"x"]`, 413, "index 100000"},
		{v1, `["x"]`, 400, "this route takes"},
		{v1, `{"ids":["x"]}`, 400, "needs an owner"},
		{v1, `{"owner":"o"}`, 400, "either ids or ids_base64"},
		{v1, `{"ids":"x","owner":"o"}`, 400, "/ids"},
		{v1, `{"ids":["x"],"ids_base64":[],"owner":"o"}`, 400, "either ids or ids_base64"},
		{v1, `{"ids_base64":["eA==","?"],"owner":"o"}`, 400, "index 1 is not base64"},
		{v1, `{"ids":["x"],"owner":"o","timeout":5}`, 400, "unknown field /timeout"},
		{v1, `{"ids":["x"],"owner":"o","timeout_ms":-9223372036854775808}`, 400, "timeout"},
		{"/v1/ids/typo/lock", `{"ids":["x"],"owner":"o"}`, 404, "oncelog ids create"},
	} {
		if status, got := idsPost(t, url+c.path, c.body); status != c.status || !strings.Contains(got, c.want) {
			t.Errorf("%s %.60s gives %d %s, want %d and %q", c.path, c.body, status, got, c.status, c.want)
		}
	}
	idsWant(t, url+"/v1/ids/default/check", `{"ids":["x"]}`, `{"status":[1]}`)
}

func TestTheLargestIDCall(t *testing.T) {
	if testing.Short() {
		t.Skip("it sends 100 MB")
	}
	var body strings.Builder
	body.Grow(idset.IDsMax * (idset.IDBytesMax + 3))
	padding := strings.Repeat("x", idset.IDBytesMax-6)
	for i := range idset.IDsMax {
		fmt.Fprintf(&body, `,"%06d%s"`, i, padding)
	}
	idsWant(t, oncelogtest.Start(t).URL()+"/lock", "["+body.String()[1:]+"]", "["+strings.Repeat("2,", idset.IDsMax-1)+"2]")
}
