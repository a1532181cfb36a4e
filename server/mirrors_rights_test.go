package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
	"github.com/oncelog/oncelog/server"
)

func TestAMirrorNamesOnlyTheTopicsThatAUserMayDescribe(t *testing.T) {
	source, r := oncelogtest.Start(t), newSecureRig(t, server.Config{SyncNever: true})
	for _, name := range []string{"open", "secret-topic", "secret-taken"} {
		must(source.Store().CreateTopic(t.Context(), name, oncelog.TopicOptions{Settings: map[string]string{"preallocate": "true"}}))
	}
	must(r.Store().CreateTopic(t.Context(), "secret-taken", oncelog.TopicOptions{}))
	call := func(user, rpc, request string) string {
		_, answer := r.send(user, http.MethodPost, "/oncelog.v1."+rpc, request, "Content-Type", "application/json")
		return answer
	}
	call("root", "MirrorService/CreateMirror", `{"spec":{"name":"old","topics":"open|secret-.*","brokers":["`+source.KafkaAddr()+`"]}}`)
	r.grant("describe cluster", "describe topic open")
	for rpc, request := range map[string]string{"MirrorService/DescribeMirror": `{"name":"old"}`, "MirrorService/ListMirrors": "{}", "StatusService/GetStatus": "{}"} {
		if answer := call("root", rpc, request); !strings.Contains(answer, `"secret-topic"`) || !strings.Contains(answer, "preallocate") {
			t.Errorf("%s shows an admin only %s", rpc, answer)
		}
		if answer := call("ann", rpc, request); strings.Contains(answer, "secret-") || !strings.Contains(answer, `"open"`) {
			t.Errorf("%s shows %s", rpc, answer)
		}
	}
	if _, answer := r.send("ann", http.MethodGet, "/metrics", ""); strings.Contains(answer, "secret-") || !strings.Contains(answer, `oncelog_mirror_lag{mirror="old",topic="open"}`) {
		t.Errorf("the metrics are %s", answer)
	}
}
