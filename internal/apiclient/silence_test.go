package apiclient

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

func post(t *testing.T, address string, patience time.Duration) (string, error) {
	conn, err := New(Config{Addresses: address, HealthTimeout: patience})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "/work", strings.NewReader("sent"))
	if err != nil {
		t.Fatal(err)
	}
	res, err := conn.Do(req)
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	return string(body), err
}

func TestAServerThatNeverAnswersIsNamed(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	address := mute.Addr().String()
	if _, err := post(t, address, 20*time.Millisecond); err == nil || !strings.Contains(err.Error(), address+": it accepts connections") {
		t.Errorf("a mute server gives %v", err)
	}
}

func TestALongOperationAndAQuietStreamAreNotCut(t *testing.T) {
	const patience = time.Second
	checked := make(chan struct{}, 100)
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" {
			checked <- struct{}{}
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		<-checked
		<-checked
		w.(http.Flusher).Flush()
		time.Sleep(patience + patience/2)
		_, _ = io.WriteString(w, "done")
	}))
	defer srv.Close()
	if body, err := post(t, srv.URL, patience); body != "done" || err != nil {
		t.Errorf("it gives %q and %v", body, err)
	}
}

func TestAServerThatNeverAnswersIsPassedOverForTheNext(t *testing.T) {
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	defer srv.Close()
	if body, err := post(t, mute.Addr().String()+","+srv.URL, 2*time.Second); body != "sent" || err != nil {
		t.Errorf("it gives %q and %v", body, err)
	}
}
