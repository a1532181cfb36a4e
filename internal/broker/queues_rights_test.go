package broker

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func withLogins(cfg *node.Config) { cfg.Auth = true }

func (r *queueRig) as(user string) context.Context {
	return acl.WithPrincipal(r.ctx, &acl.Principal{User: user, Host: "127.0.0.1", External: true})
}

func (r *queueRig) grant(user string, op acl.Operation, on acl.Resource) {
	r.t.Helper()
	r.check(r.AddACLs(r.ctx, []acl.Rule{{User: user, Host: "*", Op: op, Type: on.Type, Name: on.Name}}))
}

func TestAWorkerNeedsToReadTheQueueAndItsTopic(t *testing.T) {
	withQueueRig(t, 1, withLogins, func(r *queueRig) {
		r.put(0, "a", "b")
		jobs := r.get("a#1 b#1")
		ann := r.as("ann")
		calls := map[string]func() error{
			"receive": func() error { _, err := r.Receive(ann, mail, ReceiveRequest{}); return err },
			"settle": func() error {
				verdicts, err := r.Settle(ann, "mail", []Settlement{{Receipt: jobs[0].Receipt, Action: Accept}})
				return cmp.Or(err, cmp.Or(verdicts...))
			},
			"transact": func() error {
				_, err := r.Transact(ann, nil, []TxnAck{{Queue: "mail", Receipts: []string{jobs[1].Receipt}}})
				return err
			},
			"dead":  func() error { _, err := r.DeadJobs(ann, QueueScope{Name: "mail", Topic: "hooks"}, "", 0); return err },
			"retry": func() error { _, err := r.RetryDead(ann, QueueScope{Name: "mail"}, nil); return err },
			"seek":  func() error { _, err := r.SeekQueue(ann, QueueScope{Name: "mail"}, record.Earliest, true); return err },
		}
		for name, call := range calls {
			r.refused(name, call(), fault.GroupDenied, "mail")
		}
		if queues, err := r.Queues(ann); err != nil || len(queues) > 0 {
			t.Errorf("a stranger sees %+v and %v", queues, err)
		}
		r.grant("ann", acl.Read, acl.Group("mail"))
		if info, err := r.DescribeQueue(ann, "mail"); err != nil || len(info.Topics) > 0 || info.InFlight > 0 || info.Settings != nil {
			t.Errorf("with no right to the topic or the settings she sees %+v and %v", info, err)
		}
		r.grant("ann", acl.Describe, acl.Topic("hooks"))
		for name, call := range calls {
			r.refused(name, call(), fault.TopicDenied, "hooks")
		}
		r.counts(0, 2, 0, 0)
		r.grant("ann", acl.Read, acl.Topic("hooks"))
		for _, call := range calls {
			r.check(call())
		}
		r.counts(0, 0, 0, 0)
		r.refused("delete", r.DeleteQueue(ann, "mail", ""), fault.GroupDenied, "mail")
		r.refused("alter", r.AlterQueue(ann, "mail", changes("share.ordering=key")), fault.GroupDenied, "mail")

		waiter := make(chan error)
		go func() {
			_, err := r.Receive(ann, mail, ReceiveRequest{Wait: time.Minute})
			waiter <- err
		}()
		synctest.Wait()
		_, err := r.RemoveACLs(r.ctx, func(rule acl.Rule) bool { return rule.Name == "hooks" }, false)
		r.check(err)
		r.refused("a wait that outlasts the right", <-waiter, fault.TopicDenied, "hooks")
	})
}

func TestADeadLetterTopicGivesNobodyARight(t *testing.T) {
	withQueueRig(t, 1, withLogins, func(r *queueRig) {
		r.create("dlq.mail", 1, takingLetters())
		ann := r.as("ann")
		r.grant("ann", acl.AlterConfigs, acl.Group("mail"))
		r.refused("a topic that she may not write", r.AlterQueue(ann, "mail", changes(copying...)), fault.TopicDenied, "dlq.mail")
		r.grant("ann", acl.Write, acl.Topic("dlq.mail"))
		r.check(r.AlterQueue(ann, "mail", changes(append(copying, "errors.deadletterqueue.set.by=")...)))

		r.put(0, "a", "b")
		jobs := r.get("a#1 b#1")
		r.settle(Reject, jobs[0])
		r.stuck("hooks")
		r.letters(0, "")
		r.grant("ann", acl.Read, acl.Topic("hooks"))
		r.letters(0, "a")

		_, err := r.RemoveACLs(r.ctx, func(rule acl.Rule) bool { return rule.Op == acl.Write }, false)
		r.check(err)
		r.settle(Reject, jobs[1])
		r.stuck("dlq.mail")
		r.set(copying[0]) // An administrator takes it over.
		r.letters(0, "a b")
	})
}
