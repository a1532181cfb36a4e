package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/server"
)

func TestAnInsecureServerAnswersOnlyToItsOwnNames(t *testing.T) {
	t.Parallel()
	srv := must(server.Open(t.TempDir(), server.Config{
		HTTP: "127.0.0.1:0", Kafka: "127.0.0.1:0", Insecure: true, AllowedHosts: []string{"Log.example.com:443"},
		Settings: map[string]string{"advertised.listeners": "INSIDE://node1:9092"},
	}))
	defer srv.Close()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for host, status := range map[string]int{
		"localhost:9080": 200, "192.0.2.1": 200, "node1:9080": 200, "log.example.com.": 200, "example.com": 403, "a.log.example.com:9080": 403,
	} {
		res, body := exchange(client, must(http.NewRequest("GET", srv.URL()+"/metrics", nil)), "Host", host)
		if res.StatusCode != status || status == 403 && !strings.Contains(body, "--allow-host") {
			t.Errorf("%s gives %s %.200s, want %d", host, res.Status, body, status)
		}
	}
	for _, name := range []string{"*", "http://log"} {
		if _, err := server.Open(t.TempDir(), server.Config{AllowedHosts: []string{name}}); err == nil || !strings.Contains(err.Error(), "whole host name") {
			t.Errorf("allowing %q gives %v", name, err)
		}
	}
}
