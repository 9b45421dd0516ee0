-- A store as sayso 0.2.1 wrote it: one request as a job that is done, one cut off and one queued.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE coalitions (
	job VARCHAR(32) NOT NULL, 
	mask BLOB NOT NULL, 
	outcome TEXT NOT NULL, 
	value DOUBLE, 
	PRIMARY KEY (job, mask), 
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'F0','{"answer":"bay pine oak elm pine fern fern cove"}',1.0);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'E0','{"answer":"pine elm oak heath bay dune cove fern"}',0.73210492025122387);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'D0','{"answer":"dune heath cove stone moor bay heath reed"}',0.10163066979112656);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'C0','{"answer":"glen stone oak elm cove moor pine stone"}',0.30569251614345994);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'B0','{"answer":"loch loch isle bay moor reed moor oak"}',0.091939981740780816);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'A0','{"answer":"bay elm stone isle isle loch isle oak"}',0.13234857063656769);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'90','{"answer":"oak pine ash pine vale stone loch isle"}',0.29876035114318839);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'80','{"answer":"reed vale bay ash fern glen oak isle"}',0.26382442999978717);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'70','{"answer":"heath loch fern stone reed isle dune fern"}',0.22576484600261604);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'60','{"answer":"reed fern dune ash moor cove moor stone"}',0.16386436755091061);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'50','{"answer":"stone reed oak loch dune reed dune pine"}',0.14823957169187832);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'40','{"answer":"loch bay reed loch moor dune fern ash"}',0.16386436755091061);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'30','{"answer":"moor pine stone pine elm reed ash loch"}',0.29876035114318839);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'20','{"answer":"cove cove elm elm oak vale oak cove"}',0.35253446772033786);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'10','{"answer":"vale fern pine bay cove bay glen ash"}',0.52127701784168135);
INSERT INTO "coalitions" VALUES('f3eb5c92603a40d683ee32da1ad94697',X'00','{"answer":"glen reed cove pine moor dune fern stone"}',0.36065894489651862);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'F0','{"answer":"bay pine oak elm pine fern fern cove"}',1.0);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'E0','{"answer":"pine elm oak heath bay dune cove fern"}',0.73210492025122387);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'D0','{"answer":"dune heath cove stone moor bay heath reed"}',0.10163066979112656);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'C0','{"answer":"glen stone oak elm cove moor pine stone"}',0.30569251614345994);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'B0','{"answer":"loch loch isle bay moor reed moor oak"}',0.091939981740780816);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'A0','{"answer":"bay elm stone isle isle loch isle oak"}',0.13234857063656769);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'90','{"answer":"oak pine ash pine vale stone loch isle"}',0.29876035114318839);
INSERT INTO "coalitions" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e',X'80','{"answer":"reed vale bay ash fern glen oak isle"}',0.26382442999978717);
CREATE TABLE counters (
	model TEXT NOT NULL, 
	name VARCHAR(32) NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (model, name)
);
INSERT INTO "counters" VALUES('mock','coalitions',32);
INSERT INTO "counters" VALUES('mock','done',2);
CREATE TABLE descriptions (
	settings VARCHAR(64) NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (settings)
);
CREATE TABLE documents (
	job VARCHAR(32) NOT NULL, 
	name VARCHAR(16) NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (job, name), 
	FOREIGN KEY(job) REFERENCES jobs (id)
);
INSERT INTO "documents" VALUES('f3eb5c92603a40d683ee32da1ad94697','request','{"messages":[{"role":"system","content":[{"explain":true,"player":null,"type":"text","text":"Brief"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null},{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"Peru?"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null},{"role":"assistant","content":[{"explain":true,"player":null,"type":"text","text":"<think>Hm</think> Lima"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["system","user","assistant"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"curves":false,"seed":0,"max_new_tokens":64}');
INSERT INTO "documents" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e','request','{"messages":[{"role":"system","content":[{"explain":true,"player":null,"type":"text","text":"Brief"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null},{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"Peru?"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null},{"role":"assistant","content":[{"explain":true,"player":null,"type":"text","text":"<think>Hm</think> Lima"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["system","user","assistant"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"curves":false,"seed":0,"max_new_tokens":64}');
INSERT INTO "documents" VALUES('17a846f8c9614021b8ec0a2b58441205','request','{"messages":[{"role":"system","content":[{"explain":true,"player":null,"type":"text","text":"Brief"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null},{"role":"user","content":[{"explain":true,"player":null,"type":"text","text":"Peru?"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null},{"role":"assistant","content":[{"explain":true,"player":null,"type":"text","text":"<think>Hm</think> Lima"}],"name":null,"tool_calls":null,"tool_call_id":null,"reasoning_content":null}],"tools":null,"model":"mock","players":"words","audio_players":null,"roles":["system","user","assistant"],"absence":"delete","audio_absence":"silence","value":{"name":"tfidf_cosine"},"answer":null,"estimand":"shapley","budget":null,"tolerance":null,"curves":false,"seed":0,"max_new_tokens":64}');
INSERT INTO "documents" VALUES('f3eb5c92603a40d683ee32da1ad94697','setup','{"model":{"id":"mock","revision":null,"dtype":null,"device":null,"settings":null},"players":[{"kind":"text","message":0,"part":0,"start":0,"end":5,"text":"Brief","name":null,"also":[]},{"kind":"text","message":1,"part":0,"start":0,"end":5,"text":"Peru?","name":null,"also":[]},{"kind":"text","message":2,"part":0,"start":0,"end":17,"text":"<think>Hm</think>","name":null,"also":[]},{"kind":"text","message":2,"part":0,"start":18,"end":22,"text":"Lima","name":null,"also":[]}],"transcripts":[],"answer":{"text":"bay pine oak elm pine fern fern cove","tokens":["bay"," pine"," oak"," elm"," pine"," fern"," fern"," cove"],"ids":[]},"support":null,"chosen":["00","f0"]}');
INSERT INTO "documents" VALUES('f3eb5c92603a40d683ee32da1ad94697','result','{"players":[{"kind":"text","message":0,"part":0,"start":0,"end":5,"text":"Brief","name":null,"also":[]},{"kind":"text","message":1,"part":0,"start":0,"end":5,"text":"Peru?","name":null,"also":[]},{"kind":"text","message":2,"part":0,"start":0,"end":17,"text":"<think>Hm</think>","name":null,"also":[]},{"kind":"text","message":2,"part":0,"start":18,"end":22,"text":"Lima","name":null,"also":[]}],"values":[0.1705115652924498,0.1619656688072748,0.21782161183770501,0.08904220916605178],"low":[0.1705115652924498,0.1619656688072748,0.21782161183770501,0.08904220916605178],"high":[0.1705115652924498,0.1619656688072748,0.21782161183770501,0.08904220916605178],"exact":true,"estimand":"shapley","value":{"name":"tfidf_cosine"},"base_value":0.3606589448965186,"grand_value":1.0,"answer":"bay pine oak elm pine fern fern cove","answer_tokens":["bay"," pine"," oak"," elm"," pine"," fern"," fern"," cove"],"token_values":null,"token_margins":null,"token_base_values":null,"token_grand_values":null,"interactions":[{"players":[0,1],"value":0.5672950980599949,"low":0.5672950980599949,"high":0.5672950980599949},{"players":[1,2],"value":0.5140930930091896,"low":0.5140930930091896,"high":0.5140930930091896},{"players":[0,2],"value":0.30618234147100726,"low":0.30618234147100726,"high":0.30618234147100726},{"players":[2,3],"value":0.0862183729048574,"low":0.0862183729048574,"high":0.0862183729048574},{"players":[1,3],"value":0.02346640453564275,"low":0.02346640453564275,"high":0.02346640453564275},{"players":[0,3],"value":-0.002407770636886658,"low":-0.002407770636886658,"high":-0.002407770636886658}],"curves":null,"texts":["Brief","Peru?","<think>Hm</think> Lima"],"roles":["system","user","assistant"],"recordings":[],"warnings":[],"model":{"id":"mock","revision":null,"dtype":null,"device":null,"settings":null},"usage":{"coalitions":16,"evaluations":16,"tokens_computed":0,"tokens_reused":0,"embeddings":0,"replicas":1,"seconds":0.03556679199982682}}');
INSERT INTO "documents" VALUES('9ccb1a3922a949a8a9eb1253f5a10b3e','setup','{"model":{"id":"mock","revision":null,"dtype":null,"device":null,"settings":null},"players":[{"kind":"text","message":0,"part":0,"start":0,"end":5,"text":"Brief","name":null,"also":[]},{"kind":"text","message":1,"part":0,"start":0,"end":5,"text":"Peru?","name":null,"also":[]},{"kind":"text","message":2,"part":0,"start":0,"end":17,"text":"<think>Hm</think>","name":null,"also":[]},{"kind":"text","message":2,"part":0,"start":18,"end":22,"text":"Lima","name":null,"also":[]}],"transcripts":[],"answer":{"text":"bay pine oak elm pine fern fern cove","tokens":["bay"," pine"," oak"," elm"," pine"," fern"," fern"," cove"],"ids":[]},"support":null,"chosen":["00","f0"]}');
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id VARCHAR(32) NOT NULL, 
	model TEXT NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	created DOUBLE NOT NULL, 
	done INTEGER NOT NULL, 
	total INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	stalls INTEGER NOT NULL, 
	lease DOUBLE, 
	error TEXT, 
	usage TEXT, 
	estimate TEXT, owner TEXT DEFAULT '' NOT NULL, preview TEXT DEFAULT '' NOT NULL, finished DOUBLE, idempotency VARCHAR(64), digest VARCHAR(64), 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'f3eb5c92603a40d683ee32da1ad94697','mock','done',1799341896.7752142,16,16,1,0,1799342496.8235061,NULL,'{"coalitions":16,"evaluations":16,"tokens_computed":0,"tokens_reused":0,"embeddings":0,"replicas":1,"seconds":0.0}',NULL,'','Peru?',1799341896.8234546,'da639e005a9d5951610d7311ebaa889736392597c4e04c9ec0e2fd7454e9961b','7c1d79a6834ec8ab3d1d67ed0961170d555fcc09961a1212f3b9d2bfaab5431d');
INSERT INTO "jobs" VALUES(2,'9ccb1a3922a949a8a9eb1253f5a10b3e','mock','running',1799341896.7801426,8,16,1,0,0.0,NULL,NULL,NULL,'','Peru?',NULL,'c6352df7fc24ca25031768c50f031a37a60f62ccb1f66008652b5138db41475a','7c1d79a6834ec8ab3d1d67ed0961170d555fcc09961a1212f3b9d2bfaab5431d');
INSERT INTO "jobs" VALUES(3,'17a846f8c9614021b8ec0a2b58441205','mock','queued',1799341896.7813187,0,16,0,0,NULL,NULL,NULL,NULL,'','Peru?',NULL,'c817329b41aba485557d5e6aa05cf73cd39ac07ddbc1ab5d37dc75b3318a0362','7c1d79a6834ec8ab3d1d67ed0961170d555fcc09961a1212f3b9d2bfaab5431d');
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX ix_jobs_finished ON jobs (finished);
CREATE UNIQUE INDEX ix_jobs_idempotency ON jobs (idempotency);
CREATE INDEX ix_jobs_owner_number ON jobs (owner, number);
CREATE INDEX ix_jobs_owner_state ON jobs (owner, state);
COMMIT;
